"""A study's page, in the order of a reader's questions."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from benchmark.common.errors import UserError
from benchmark.store.studies import StudyFolder
from benchmark.store.thumbnails import read_thumbnails
from selection.criteria.builtin import PAPER_CRITERIA
from selection.published import AVERAGE
from selection.report import analysis, layout, mistakes, rankings
from selection.report.figures.candidates import candidate_plate
from selection.report.figures.confusions import confusion_plate
from selection.report.figures.gains import gain_plate, r0_plate
from selection.report.figures.training import training_plate
from selection.report.glossary import Glossary
from selection.report.grid import Grid
from selection.report.naming import variant
from selection.report.notes import cautions, data_warnings, remarks
from selection.report.page.blocks import Block, Chapter, Exhibit, Exhibits, Notes, Table, Text
from selection.report.page.listing import listing
from selection.report.page.theory import theory_blocks
from selection.report.summary import Summary

_FIRST_CLASSES = 15
_Blocks = Iterator[Block | None]


def chapters(summary: Summary) -> list[Chapter]:
    """Those that have something to show."""

    def chapter(title: str, blocks: Iterable[Block | None], caution: str = "") -> Chapter:
        glossary = Glossary(summary)
        shown: list[Block] = [
            replace(x, grid=glossary.explain(x.grid)) if isinstance(x, Table) else x
            for x in blocks
            if x and not (isinstance(x, Table) and not x.grid.rows)
        ]
        return Chapter(title, shown, caution if summary.has_targets else "")

    analysis_only = "Reads the target's labels: don't choose a model by it"
    found = [
        chapter("What should I use?", _choice(summary)),
        chapter("Where does it fail?", _failures(summary), analysis_only),
        chapter("Which algorithm is best?", _algorithms(summary)),
        chapter("Details", _details(summary)),
        chapter("Theory", theory_blocks(summary), analysis_only),
    ]
    return [each for each in found if each.blocks]


def _choice(summary: Summary) -> _Blocks:
    if summary.criteria and summary.has_targets:
        yield summary.answer if summary.answer.paragraphs else None
        yield Table(layout.accuracy_grid(summary))
    elif summary.criteria:
        yield Text(
            "These runs train on every domain, so nothing here says how a model does on a new "
            "one. To learn that, sweep without",
            "targets=[none]",
        )
        yield Table(layout.pick_grid(summary, summary.measured))
    if doubts := [*data_warnings(summary), *cautions(summary)]:
        yield Notes("Read with care", doubts)
    if summary.comparisons:
        yield Table(analysis.comparison_grid(summary))
        yield gain_plate(summary)


def _failures(summary: Summary) -> _Blocks:
    if summary.comparisons:
        shown = {*summary.headline(PAPER_CRITERIA[:2]), mistakes.examined_rule(summary).name}
        shown |= {each.name for each in summary.criteria if each.combines}
        yield from map(
            Table, [analysis.seed_grid(summary, shown), *analysis.forecast_grids(summary)]
        )
    if not (found := mistakes.mistakes_of(summary)):
        if summary.comparisons and summary.table.study.fingerprint:
            yield Text("For mistakes by class and by sample, report on the sweep's own folder.")
        return
    classes, rule = summary.table.study.classes, mistakes.examined_rule(summary)
    yield Text(f"The rest of this chapter is about {rule.label}'s pick across all seeds.")
    yield Table(mistakes.class_grid(found, classes), first_rows=_FIRST_CLASSES)
    yield Table(mistakes.confusion_grid(found, classes))
    yield confusion_plate(found, classes)
    yield from (_samples(summary, each) for each in found if each.most_confident)


def _samples(summary: Summary, found: mistakes.Mistakes) -> Exhibits:
    folder, pick = StudyFolder(found.folder.path.parents[1]), found.pick
    images = read_thumbnails(folder) if summary.settings.thumbnails else {}
    items = [
        Exhibit(x.label, x.answer, f"{x.confidence:.0%} sure, no. {x.row}", images.get(x.row))
        for x in found.most_confident
    ]
    total, right = found.confusions.sum(), found.confusions.trace()
    algorithm = variant(summary.algorithm_labels[pick.algorithm], pick.averaging)
    remark = (
        f"{algorithm}, seed {pick.seed}, step {pick.step}: {total - right:,} wrong of {total:,}."
    )
    return Exhibits(f"The most confident errors: {found.place}", remark, items)


def _algorithms(summary: Summary) -> _Blocks:
    tables = summary.by_algorithm(summary.headline(rankings.MAIN_CRITERIA))
    if (answer := rankings.best_algorithm(tables)).paragraphs:
        yield answer
    for table in tables:
        grid = verdict_first(rankings.algorithm_grid(summary, table))
        yield Table(grid, is_folded=table is not tables[0])
    yield from map(Table, analysis.recipe_grids(summary))
    if tables:
        with suppress(UserError):  # One damaged file must not cost the reader the tables.
            yield training_plate(summary, tables[0])


def verdict_first(grid: Grid) -> Grid:
    """The average and the interval go before the targets, so that a phone shows them."""
    at, order = len(grid.header) - 1 - grid.header[::-1].index(AVERAGE), range(len(grid.header))
    leading = [0, at, *(x for x in order[at + 1 :] if grid.header[x] != "n")]
    return grid.with_columns([*leading, *(x for x in order if x not in leading)])


def _details(summary: Summary) -> _Blocks:
    if summary.comparisons:
        yield Table(layout.pick_grid(summary, summary.measured), ("Target", "Rule"))
    if summary.pools:
        yield listing(summary)
        yield candidate_plate(summary)
        yield r0_plate(summary)
    if summary.comparisons:
        yield Table(analysis.spread_grid(summary))
    if summary.settings.curves:
        yield from map(Table, analysis.curve_grids(summary))
    yield Notes("Notes", remarks(summary))
