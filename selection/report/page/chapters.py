"""The chapters of a study's page, one for each question, and the overview of several studies."""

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
from selection.report.answer import conclude
from selection.report.cautions import cautions
from selection.report.figures.candidates import candidate_plate
from selection.report.figures.confusions import confusion_plate, truth_plate
from selection.report.figures.gains import algorithm_plate, gain_plate, r0_plate, threshold_plate
from selection.report.figures.training import training_plate
from selection.report.glossary import Glossary
from selection.report.grid import Grid
from selection.report.layout import ReportOptions, across_section, headline_methods
from selection.report.naming import RunNames, group_across_datasets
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


def chapters(evaluation: Evaluation, options: ReportOptions) -> list[Chapter]:
    """Return the chapters of a study's page, leaving out the empty ones."""

    def chapter(title: str, blocks: Iterable[Block | None], caution: str = "") -> Chapter:
        glossary = Glossary(evaluation)
        shown: list[Block] = [
            replace(block, grid=glossary.explain(block.grid)) if isinstance(block, Table) else block
            for block in blocks
            if block and not (isinstance(block, Table) and not block.grid.rows)
        ]
        return Chapter(title, shown, caution if evaluation.sites else "")

    analysis_only = "Reads the target's labels: don't choose a model by it"
    all_chapters = [
        chapter("What should I use?", _choice(evaluation)),
        chapter("Where does it fail?", _failures(evaluation, options), analysis_only),
        chapter("Which algorithm is best?", _algorithms(evaluation)),
        chapter("Why did it pick that?", _reasons(evaluation), analysis_only),
        chapter("Details", _details(evaluation, options)),
        chapter("Theory", theory_blocks(evaluation), analysis_only),
    ]
    return [each for each in all_chapters if each.blocks]


def _choice(evaluation: Evaluation) -> _Blocks:
    """Yield the chapter on which method to use: the conclusion, main tables and warnings."""
    if evaluation.methods and evaluation.sites:
        yield conclusion if (conclusion := conclude(evaluation)).paragraphs else None
        yield Table(layout.accuracy_grid(evaluation))
    elif evaluation.methods:
        yield Text(
            "These runs train on every domain, so nothing here says how a model does on a new "
            "one. To learn that, sweep without",
            "targets=[none]",
        )
        yield Table(layout.pick_grid(evaluation, pooled_rows(evaluation)))
    if warnings := [*data_warnings(evaluation), *cautions(evaluation)]:
        yield Notes("Read with care", warnings)
    if comparisons(evaluation):
        yield Table(analysis.comparison_grid(evaluation))
        yield gain_plate(evaluation)


def _failures(evaluation: Evaluation, options: ReportOptions) -> _Blocks:
    """Yield the chapter on where the pick fails: by target, by class and by sample."""
    if comparisons(evaluation):
        shown = {
            *headline_methods(evaluation, PAPER_CRITERIA[:2]),
            mistakes.examined_method(evaluation).name,
        }
        yield from map(
            Table, [analysis.seed_grid(evaluation, shown), *analysis.estimate_grids(evaluation)]
        )
    if not (analyses := mistakes.mistakes_of(evaluation)):
        if comparisons(evaluation) and evaluation.table.study.fingerprint:
            yield Text("For mistakes by class and by sample, report on the sweep's own folder.")
        return
    classes, rule = evaluation.table.study.classes, mistakes.examined_method(evaluation)
    yield Text(f"The rest of this chapter is about {rule.label}'s pick across all seeds.")
    if not (study := evaluation.table.study).label_type.has_classes:
        yield truth_plate(analyses, classes[0])
    else:
        yield Table(mistakes.class_grid(analyses, classes), first_rows=_FIRST_CLASSES)
        yield Table(mistakes.confusion_grid(analyses, classes))
        yield confusion_plate(analyses, classes)
    folder = StudyFolder(Path(analyses[0].pick.folder).parents[1])
    may_show = options.thumbnails and study.shows_images
    images = folder.read_thumbnails() if may_show else {}
    names = folder.read_names() if may_show or study.inputs in ("rows", "texts") else {}
    yield from (_samples(evaluation, each, images, names) for each in analyses if each.errors)
    filters = ("On",) if not study.label_type.has_classes else ("On", "Class", "Taken for")
    yield Table(mistakes.error_grid(analyses, names), filters, _FIRST_CLASSES)


def _samples(
    evaluation: Evaluation,
    found: mistakes.Mistakes,
    images: dict[int, bytes],
    names: dict[int, str],
) -> Exhibits:
    """Return a gallery of the worst errors on one target."""
    pick, study, items = found.pick, evaluation.table.study, []
    for error in found.most_confident:
        size = (
            f"off by {error.size:.4g}"
            if not study.label_type.has_classes
            else f"{error.size:.0%} sure"
        )
        card = Exhibit(
            error.label, error.answer, f"{size}, {error.name(names)}", images.get(error.row)
        )
        is_text = card.image and study.inputs == "texts"
        items.append(
            replace(card, image=None, text=images[error.row].decode()) if is_text else card
        )
    remark = f"{RunNames(evaluation.table).algorithm(pick)}, seed {pick.seed}, step {pick.step}"
    if not study.label_type.has_classes:
        return Exhibits(f"The largest errors: {found.place}", f"{remark}.", items)
    total, right = found.confusions.sum(), found.confusions.trace()
    remark += f": {total - right:,} wrong of {total:,}."
    return Exhibits(f"The most confident errors: {found.place}", remark, items)


def _algorithms(evaluation: Evaluation) -> _Blocks:
    """Yield the chapter that ranks the algorithms, with their gains and training curves."""
    tables = by_algorithm(evaluation, headline_methods(evaluation, rankings.MAIN_CRITERIA))
    if (conclusion := rankings.best_algorithm(tables, evaluation.metric)).paragraphs:
        yield conclusion
    for table in tables:
        grid = verdict_first(rankings.algorithm_grid(evaluation, table))
        yield Table(grid, is_folded=table is not tables[0])
    yield from map(Table, analysis.recipe_grids(evaluation))
    if tables:
        yield algorithm_plate(tables[0])
        with suppress(UserError):  # One damaged file must not cost the reader the tables.
            yield training_plate(evaluation, tables[0])


def verdict_first(grid: Grid) -> Grid:
    """Move the average and the gain before the targets' columns, so that a phone shows them."""
    average_column = len(grid.header) - 1 - grid.header[::-1].index(AVERAGE)
    order = range(len(grid.header))
    leading = [
        0,
        average_column,
        *(column for column in order[average_column + 1 :] if grid.header[column] != "n"),
    ]
    return grid.with_columns([*leading, *(column for column in order if column not in leading)])


def _reasons(evaluation: Evaluation) -> _Blocks:
    """Yield the chapter on why the paper's criterion picks what it does."""
    yield from map(Table, reason_grids(evaluation))
    if evaluation.pools:
        yield from (draw(evaluation) for draw in (candidate_plate, r0_plate, threshold_plate))


def _details(evaluation: Evaluation, options: ReportOptions) -> _Blocks:
    """Yield the chapter that lists the picks, ensemble members, candidates and notes."""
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
    """Return the blocks that compare the algorithms across data sets."""
    blocks: list[Block] = []
    for studies in group_across_datasets(evaluations):
        if len(studies) > 1 and (section := across_section(studies, "", brief=True)).grids:
            blocks += [section.answer] if section.answer.paragraphs else []
            blocks += [
                Table(verdict_first(section.grids[0])),
                Notes(section.title, [section.full_caption]),
            ]
    return blocks
