"""Layout of evaluations as sections of text and tables, which each readable format renders."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from benchmark.common.errors import UserError
from selection.criteria import BASELINE, CRITERIA, OURS
from selection.criteria.builtin import BUILT_IN, PAPER_CRITERIA
from selection.evaluation import Evaluation, EvaluationSettings
from selection.evaluation.algorithms import across_datasets, by_algorithm, underfit_runs
from selection.evaluation.comparison import PooledRow, pooled_rows
from selection.evaluation.outcomes import Outcome
from selection.evaluation.reasons import without_strongest_coral
from selection.evaluation.recommendation import recommend
from selection.published import PublishedRow, is_papers_experiment
from selection.report import analysis, rankings
from selection.report.answer import Conclusion, conclude
from selection.report.cautions import cautions
from selection.report.glossary import Glossary
from selection.report.grid import (
    BLANK,
    UNDERFIT_MARK,
    Grid,
    gain_cell,
    join_sentences,
    number_cell,
    score_cell,
)
from selection.report.naming import RunNames, group_across_datasets, titles_of
from selection.report.notes import (
    data_warnings,
    description,
    published_note,
    published_rows,
    remarks,
)
from selection.report.reasons import reason_grids

GROUPINGS = ("algorithm",)
COLUMNS_NOTE = "Each column is a target, the domain left out of training (the paper's Env)."


@dataclass(frozen=True)
class ReportOptions(EvaluationSettings):
    """The evaluation's settings, and the choice of what a report shows."""

    by: str | None = None
    curves: bool = False  # Also lay out the results by pool size.
    brief: bool = False  # Lay out only the answer, the first table and the cautions.
    screen: bool = False  # Only what fits on one screen, without definitions.
    overview: bool = False  # Only the paper's three tables, and a line for each study.
    summary: bool = False  # By algorithm, with a column for each data set.
    thumbnails: bool = True  # Show the images that a sweep kept for its page.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by not in (None, *GROUPINGS):
            raise UserError(f"A report can be by {' or '.join(GROUPINGS)}, not '{self.by}'.")


@dataclass(frozen=True)
class Section:
    """One section of a report. Its fields are in reading order, except for `warnings`."""

    title: str
    caption: str
    answer: Conclusion
    grids: list[Grid]
    notes: list[str]
    warnings: Sequence[str] = ()  # about the data; they follow the caption

    @property
    def full_caption(self) -> str:
        return join_sentences(self.caption, *self.warnings)


def build_sections(evaluations: Sequence[Evaluation], options: ReportOptions) -> list[Section]:
    """Return a section for each study, or for each group of data sets in a summary."""
    titles = titles_of(evaluations)
    groups = group_across_datasets(evaluations) if options.summary else []
    alone = [each for each in evaluations if not (options.summary and each.sites)]
    return [
        *(across_section(studies, titles[studies[0].name], options.brief) for studies in groups),
        *(section_of(each, titles[each.name], options) for each in alone),
    ]


def headline_methods(evaluation: Evaluation, usual: Collection[str]) -> set[str]:
    """Return the names of the methods to show in full.

    They are the requested ones, or else `usual` together with the ensembles and the user's own.
    """
    not_built_in = {each.name for each in evaluation.methods} - {each.name for each in BUILT_IN}
    return set(evaluation.settings.criteria) or {*usual, *not_built_in}


def section_of(evaluation: Evaluation, title: str, options: ReportOptions) -> Section:
    """Return one study's section: its conclusion, tables and notes."""
    conclusion, is_by_algorithm = Conclusion(), bool(options.by)
    grids: list[Grid] = []
    if evaluation.methods and not evaluation.sites:
        grids = [pick_grid(evaluation, pooled_rows(evaluation))]
    elif evaluation.methods and is_by_algorithm:
        tables = by_algorithm(evaluation, headline_methods(evaluation, rankings.MAIN_CRITERIA))
        conclusion = rankings.best_algorithm(tables, evaluation.metric)
        grids = [rankings.algorithm_grid(evaluation, table) for table in tables]
    elif evaluation.methods:
        conclusion, grids = conclude(evaluation), [accuracy_grid(evaluation)]
        if not options.brief:
            shown = headline_methods(evaluation, PAPER_CRITERIA)
            grids += [analysis.comparison_grid(evaluation), *analysis.estimate_grids(evaluation)]
            grids += [analysis.seed_grid(evaluation, shown), analysis.spread_grid(evaluation)]
            grids.append(pick_grid(evaluation, _headline_rows(evaluation)))
            grids += reason_grids(evaluation)
    grids += analysis.recipe_grids(evaluation)
    if options.curves or not (options.brief or is_by_algorithm):
        grids += analysis.curve_grids(evaluation, by_size_too=options.curves)
    notes = cautions(evaluation, is_by_algorithm)
    if not options.brief:
        notes += remarks(evaluation, is_by_algorithm)
    grids = list(map(Glossary(evaluation).explain, grids))
    return Section(
        title, description(evaluation), conclusion, grids, notes, data_warnings(evaluation)
    )


def across_section(studies: Sequence[Evaluation], title_of_one: str, brief: bool) -> Section:
    """Return the section that compares the algorithms across several data sets."""
    shown = {name for each in studies for name in headline_methods(each, rankings.MAIN_CRITERIA)}
    tables, names = across_datasets(studies, shown), [each.table.study.dataset for each in studies]

    def attributed(texts: list[list[str]]) -> list[str]:
        """Return each text once, prefixed by its data sets unless it applies to all of them."""
        datasets_by_text = defaultdict(list)
        for name, study_texts in zip(names, texts, strict=True):
            for text in study_texts:
                datasets_by_text[text].append(name)
        return [
            note if datasets == names else f"{', '.join(datasets)}: {note}"
            for note, datasets in datasets_by_text.items()
        ]

    return Section(
        title_of_one if len(studies) == 1 else ", ".join(names),
        " ".join(attributed([[description(each)] for each in studies])),
        rankings.best_algorithm(tables, studies[0].metric),
        [rankings.across_grid(studies, table) for table in (tables[:1] if brief else tables)],
        attributed([cautions(each, is_by_algorithm=True) for each in studies]),
        attributed(list(map(data_warnings, studies))),
    )


def _headline_rows(evaluation: Evaluation) -> list[PooledRow]:
    """Return the pooled results of the headline methods and of the recommended one."""
    shown = {*headline_methods(evaluation, PAPER_CRITERIA), recommend(evaluation).method.name}
    return [row for row in pooled_rows(evaluation) if row.method.name in shown]


def accuracy_grid(evaluation: Evaluation, papers_only: bool = False) -> Grid:
    """Return the paper's table: each rule's score on each target, picked from all seeds."""
    targets, rows = evaluation.targets, _headline_rows(evaluation)
    paper_rows = [row for row in rows if row.method.name in PAPER_CRITERIA]
    others = [(row.method, _accuracy_row(evaluation, row)) for row in rows if row not in paper_rows]
    target_free, *reading_target = analysis.group_by_access(others)
    majority = [evaluation.majority(target) for target in targets]
    if not all(map(math.isnan, majority)):
        cells = (score_cell(evaluation, each) for each in (*majority, fmean(majority), None))
        target_free.append([evaluation.table.study.label_type.baseline_name, *cells])
    notes = [COLUMNS_NOTE]
    if len(evaluation.seeds) > 1 and not papers_only:
        notes.append(
            "One pick has no error bar, so its gain can differ even in sign from the answer, "
            "which picks within each seed."
        )
    without_coral_rows = []
    if published_rows(evaluation) and (rest := without_strongest_coral(evaluation)):
        recomputed = (row for row in pooled_rows(rest) if row.method.name in (BASELINE, OURS))
        without_coral_rows = [_accuracy_row(rest, row, ", gamma < 10") for row in recomputed]
        notes.append(
            "The authors' grid may have lacked CORAL's gamma = 10, so two rows go without."
        )
    title = "One pick for each target, across all seeds"
    if is_papers_experiment(evaluation.table.study):
        title = f"The paper's table: {title.lower()}"
    return Grid.of_figures(
        title,
        ["Rule", *targets, "avg", "acc inc"],
        [_accuracy_row(evaluation, row) for row in paper_rows],
        without_coral_rows,
        *([] if papers_only else [target_free, *reading_target]),
        [published_line(row, targets) for row in published_rows(evaluation)],
        note=join_sentences(*notes, published_note(evaluation)),
    )


def published_line(row: PublishedRow, targets: Iterable[str]) -> list[str]:
    figures = (*(row.accuracies[target] for target in targets), row.average)
    label = f"{CRITERIA[row.criterion].label} (published)"
    return [label, *map(number_cell, figures), number_cell(row.gain, "+.2f")]


def _accuracy_row(evaluation: Evaluation, row: PooledRow, suffix: str = "") -> list[str]:
    targets, scores = evaluation.targets, {target: cell.score for target, cell in row.cells.items()}
    return [
        row.method.label + suffix,
        *(score_cell(evaluation, scores.get(each), each) for each in targets),
        score_cell(evaluation, row.average, *targets),
        gain_cell(evaluation, row.gain, *targets),
    ]


def pick_grid(evaluation: Evaluation, rows: list[PooledRow]) -> Grid:
    """Return the table that lists each rule's pick for each target, with its run and settings."""
    header = ["Target", "Rule", "On target", "On validation", "V", "r0", "Seed", "Step"]
    names = RunNames(evaluation.table)
    picked = sorted({x.pick.algorithm for row in rows for x in row.cells.values() if x.pick})
    shared = {f"All runs of {names.labels[x]}": names.shared_settings(x) for x in picked}
    lines = [
        (row.method, [target, row.method.label, *_pick(evaluation, names, row.cells[target])])
        for target in evaluation.pools
        for row in rows
    ]
    title = "Each rule's pick, across all seeds"
    groups = [group for group in analysis.group_by_access(lines) if group]
    grid = Grid(
        title,
        [*header, "Algorithm", "Settings", "Run"],
        "llrrrrrrlll",
        groups,
        terms={term: text for term, text in shared.items() if text},
    )
    return grid if evaluation.sites else grid.with_columns([0, 1, *range(3, len(grid.header))])


def _pick(evaluation: Evaluation, names: RunNames, cell: Outcome) -> list[str]:
    """Return the cells that describe one outcome, from its scores to its run's name."""
    scores = [
        score_cell(evaluation, score, cell.target) for score in (cell.score, cell.on_validation)
    ]
    if (pick := cell.pick) is None:
        runs = "any" if len(cell.members.pool) else "none eligible"
        return [
            *scores,
            *[BLANK] * 4,
            "",
            "",
            f"{cell.n_members} together" if cell.n_members else runs,
        ]
    backbone = f"on {pick.backbone}" if hasattr(pick, "backbone") else ""  # Studies are pooled.
    return [
        *scores,
        number_cell(getattr(pick, cell.method.variation_column or "", None), ".4f"),
        number_cell(cell.members.choice.r0, ".4g"),
        str(pick.seed),
        str(pick.step),
        names.algorithm(pick),
        ", ".join(filter(None, [backbone, names.own_settings(pick.algorithm, pick.hparams)])),
        pick.run + (UNDERFIT_MARK if pick.run in underfit_runs(evaluation.table).index else ""),
    ]
