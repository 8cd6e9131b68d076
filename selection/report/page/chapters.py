"""A study's page, in the order of a reader's questions, and several studies at a glance."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benchmark.common.errors import UserError
from benchmark.store.studies import StudyFolder
from selection.criteria.builtin import PAPER_CRITERIA
from selection.evaluation import Evaluation
from selection.evaluation.algorithms import by_algorithm
from selection.evaluation.comparison import comparisons, pooled_rows
from selection.published import AVERAGE
from selection.report import analysis, layout, mistakes, rankings
from selection.report.answer import answer
from selection.report.cautions import cautions
from selection.report.figures.candidates import candidate_plate
from selection.report.figures.confusions import confusion_plate, truth_plate
from selection.report.figures.gains import algorithm_plate, gain_plate, r0_plate, threshold_plate
from selection.report.figures.training import training_plate
from selection.report.glossary import Glossary
from selection.report.grid import Grid
from selection.report.layout import Options, across_section, headline
from selection.report.naming import RunNames, side_by_side
from selection.report.notes import data_warnings, remarks
from selection.report.overview import gains_by_reading, gains_by_study, glance
from selection.report.page.blocks import (
    Block,
    Chapter,
    Exhibit,
    Exhibits,
    Notes,
    Table,
    Text,
    listing,
    members,
)
from selection.report.page.theory import theory_blocks
from selection.report.reasons import reason_grids

_FIRST_CLASSES = 15
_Blocks = Iterator[Block | None]


def chapters(evaluation: Evaluation, options: Options) -> list[Chapter]:
    """Those that have something to show."""

    def chapter(title: str, blocks: Iterable[Block | None], caution: str = "") -> Chapter:
        glossary = Glossary(evaluation)
        shown: list[Block] = [
            replace(x, grid=glossary.explain(x.grid)) if isinstance(x, Table) else x
            for x in blocks
            if x and not (isinstance(x, Table) and not x.grid.rows)
        ]
        return Chapter(title, shown, caution if evaluation.sites else "")

    analysis_only = "Reads the target's labels: don't choose a model by it"
    found = [
        chapter("What should I use?", _choice(evaluation)),
        chapter("Where does it fail?", _failures(evaluation, options), analysis_only),
        chapter("Which algorithm is best?", _algorithms(evaluation)),
        chapter("Why did it pick that?", _reasons(evaluation), analysis_only),
        chapter("Details", _details(evaluation, options)),
        chapter("Theory", theory_blocks(evaluation), analysis_only),
    ]
    return [each for each in found if each.blocks]


def _choice(evaluation: Evaluation) -> _Blocks:
    if evaluation.methods and evaluation.sites:
        yield said if (said := answer(evaluation)).paragraphs else None
        yield Table(layout.accuracy_grid(evaluation))
    elif evaluation.methods:
        yield Text(
            "These runs train on every domain, so nothing here says how a model does on a new "
            "one. To learn that, sweep without",
            "targets=[none]",
        )
        yield Table(layout.pick_grid(evaluation, pooled_rows(evaluation)))
    if doubts := [*data_warnings(evaluation), *cautions(evaluation)]:
        yield Notes("Read with care", doubts)
    if comparisons(evaluation):
        yield Table(analysis.comparison_grid(evaluation))
        yield gain_plate(evaluation)


def _failures(evaluation: Evaluation, options: Options) -> _Blocks:
    if comparisons(evaluation):
        shown = {
            *headline(evaluation, PAPER_CRITERIA[:2]),
            mistakes.examined_method(evaluation).name,
        }
        yield from map(
            Table, [analysis.seed_grid(evaluation, shown), *analysis.forecast_grids(evaluation)]
        )
    if not (found := mistakes.mistakes_of(evaluation)):
        if comparisons(evaluation) and evaluation.table.study.fingerprint:
            yield Text("For mistakes by class and by sample, report on the sweep's own folder.")
        return
    classes, rule = evaluation.table.study.classes, mistakes.examined_method(evaluation)
    yield Text(f"The rest of this chapter is about {rule.label}'s pick across all seeds.")
    if (study := evaluation.table.study).is_regression:
        yield truth_plate(found, classes[0])
    else:
        yield Table(mistakes.class_grid(found, classes), first_rows=_FIRST_CLASSES)
        yield Table(mistakes.confusion_grid(found, classes))
        yield confusion_plate(found, classes)
    folder = StudyFolder(Path(found[0].pick.folder).parents[1])
    may_show = options.thumbnails and study.shows_images
    images = folder.read_thumbnails() if may_show else {}
    names = folder.read_names() if may_show or study.inputs in ("rows", "texts") else {}
    yield from (_samples(evaluation, each, images, names) for each in found if each.errors)
    filters = ("On",) if study.is_regression else ("On", "Class", "Taken for")
    yield Table(mistakes.error_grid(found, names), filters, _FIRST_CLASSES)


def _samples(
    evaluation: Evaluation,
    found: mistakes.Mistakes,
    images: dict[int, bytes],
    names: dict[int, str],
) -> Exhibits:
    pick, study, items = found.pick, evaluation.table.study, []
    for each in found.most_confident:
        size = f"off by {each.size:.4g}" if study.is_regression else f"{each.size:.0%} sure"
        own = Exhibit(each.label, each.answer, f"{size}, {each.name(names)}", images.get(each.row))
        is_text = own.image and study.inputs == "texts"
        items.append(replace(own, image=None, text=images[each.row].decode()) if is_text else own)
    remark = f"{RunNames(evaluation.table).algorithm(pick)}, seed {pick.seed}, step {pick.step}"
    if study.is_regression:
        return Exhibits(f"The largest errors: {found.place}", f"{remark}.", items)
    total, right = found.confusions.sum(), found.confusions.trace()
    remark += f": {total - right:,} wrong of {total:,}."
    return Exhibits(f"The most confident errors: {found.place}", remark, items)


def _algorithms(evaluation: Evaluation) -> _Blocks:
    tables = by_algorithm(evaluation, headline(evaluation, rankings.MAIN_CRITERIA))
    if (said := rankings.best_algorithm(tables, evaluation.metric)).paragraphs:
        yield said
    for table in tables:
        grid = verdict_first(rankings.algorithm_grid(evaluation, table))
        yield Table(grid, is_folded=table is not tables[0])
    yield from map(Table, analysis.recipe_grids(evaluation))
    if tables:
        yield algorithm_plate(tables[0])
        with suppress(UserError):  # One damaged file must not cost the reader the tables.
            yield training_plate(evaluation, tables[0])


def verdict_first(grid: Grid) -> Grid:
    """The average and the interval go before the targets, so that a phone shows them."""
    at, order = len(grid.header) - 1 - grid.header[::-1].index(AVERAGE), range(len(grid.header))
    leading = [0, at, *(x for x in order[at + 1 :] if grid.header[x] != "n")]
    return grid.with_columns([*leading, *(x for x in order if x not in leading)])


def _reasons(evaluation: Evaluation) -> _Blocks:
    yield from map(Table, reason_grids(evaluation))
    if evaluation.pools:
        yield from (draw(evaluation) for draw in (candidate_plate, r0_plate, threshold_plate))


def _details(evaluation: Evaluation, options: Options) -> _Blocks:
    if comparisons(evaluation):
        yield Table(layout.pick_grid(evaluation, pooled_rows(evaluation)), ("Target", "Rule"))
    if evaluation.pools:
        yield members(evaluation)
        yield listing(evaluation)
    if comparisons(evaluation):
        yield Table(analysis.spread_grid(evaluation))
    if options.curves:
        yield from map(Table, analysis.curve_grids(evaluation, by_size_too=True))
    yield Notes("Notes", remarks(evaluation))
    if evaluation.pools:
        yield Text("For every figure as PDF:", "shiftbed report DIR --figures OUT")


def overview(evaluations: Sequence[Evaluation], titles: Sequence[str]) -> list[Table]:
    """Return the tables that have a row for each study. The first one links to the studies."""
    return [
        Table(glance(evaluations, titles)),
        Table(gains_by_reading(evaluations, titles)),
        Table(gains_by_study(evaluations, titles), ("Rule",)),
    ]


def across_datasets(evaluations: Sequence[Evaluation]) -> list[Block]:
    blocks: list[Block] = []
    for studies in side_by_side(evaluations):
        if len(studies) > 1 and (section := across_section(studies, "", brief=True)).grids:
            blocks += [section.answer] if section.answer.paragraphs else []
            blocks += [
                Table(verdict_first(section.grids[0])),
                Notes(section.title, [section.full_caption]),
            ]
    return blocks
