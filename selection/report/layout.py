"""A summary as grids of plain text, which each format for human readers escapes and draws."""

from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from selection.criteria import BASELINE, CRITERIA, OURS
from selection.criteria.builtin import BUILT_IN, DOMAINBED_CRITERIA, PAPER_CRITERIA
from selection.report import analysis
from selection.report.grid import BLANK, Grid, figure
from selection.report.notes import algorithm_text, caption, notes
from selection.report.summary import Cell, MeasuredRow, Summary


@dataclass(frozen=True)
class Section:
    """In the order of reading."""

    title: str
    caption: str
    accuracies: Grid | None = None
    analysis: list[Grid] = field(default_factory=list)
    finding: str = ""
    details: list[Grid] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def lay_out(summary: Summary) -> Section:
    options = summary.settings
    title = summary.table.study.dataset + f" ({summary.name})" * summary.has_namesake
    section = partial(Section, title, caption(summary), notes=notes(summary))
    if not summary.criteria:
        return section()
    if not summary.has_targets:
        return section(details=[_pick_grid(summary, summary.measured)])
    details = analysis.recipe_grids(summary)
    if options.curves:
        details += analysis.curve_grids(summary)
    if options.by:
        shown = _headline(summary, (*DOMAINBED_CRITERIA, OURS))
        tables = [each for each in summary.by_algorithm if each.criterion.name in shown]
        grids = [analysis.algorithm_grid(summary, table) for table in tables]
        return section(analysis=grids, details=details)
    shown = _headline(summary, PAPER_CRITERIA)
    rows = [row for row in summary.measured if row.criterion.name in shown]
    grids = []
    if not options.brief:
        grids += [analysis.comparison_grid(summary), *analysis.forecast_grids(summary)]
        details += [analysis.seed_grid(summary, shown), analysis.spread_grid(summary)]
        details.append(_pick_grid(summary, rows))
    return section(_accuracy_grid(summary, rows), grids, summary.finding, details)


def _headline(summary: Summary, usual: tuple[str, ...]) -> set[str]:
    """The criteria shown in full: those asked for, or else the usual ones and the user's own."""
    own = {each.name for each in summary.criteria if each not in BUILT_IN}
    return set(summary.settings.criteria) or {*usual, *own}


def _accuracy_grid(summary: Summary, rows: list[MeasuredRow]) -> Grid:
    targets = summary.table.study.short_names
    papers = [row for row in rows if row.criterion.name in (BASELINE, OURS)]
    others = [(row.criterion, _accuracy_row(summary, row)) for row in rows if row not in papers]
    blind, *seeing = analysis.by_access(others)
    if majority := summary.majority:
        mean = fmean(majority.values()) if len(majority) == len(targets) else None
        blind.append(
            ["Majority class", *map(figure, map(majority.get, targets)), figure(mean), BLANK]
        )
    published_rows = [
        [
            f"{CRITERIA[row.criterion].label} (published)",
            *(figure(row.accuracies[target]) for target in targets),
            figure(row.average),
            figure(row.gain, "+.2f"),
        ]
        for row in summary.published
    ]
    header = ["Env", *targets, "avg", "acc inc"]
    paper_rows = [_accuracy_row(summary, row) for row in papers]
    return Grid.of_figures(summary.metric.label, header, paper_rows, blind, *seeing, published_rows)


def _accuracy_row(summary: Summary, row: MeasuredRow) -> list[str]:
    targets = summary.table.study.short_names
    accuracies = {target: cell.accuracy for target, cell in row.cells.items()}
    return [
        row.criterion.label,
        *(figure(accuracies.get(each), unfinished=summary.is_unfinished(each)) for each in targets),
        figure(row.average, unfinished=summary.is_unfinished(*targets)),
        figure(row.gain, "+z.2f", summary.is_unfinished(*targets)),
    ]


def _pick_grid(summary: Summary, rows: list[MeasuredRow]) -> Grid:
    header = ["Env", "Criterion", "Run", "Step", "Seed", "Val acc", "V", "r0", "Algorithm"]
    groups = [
        [[target, row.criterion.label, *_pick_columns(summary, row.cells[target])] for row in rows]
        for target in summary.pool_sizes
    ]
    title = "The candidate behind each cell" if summary.has_targets else "Each criterion's pick"
    return Grid(title, header, "lllrrrrrl", groups)


def _pick_columns(summary: Summary, cell: Cell) -> list[str]:
    if (pick := cell.pick) is None:
        if not cell.n_members:
            return ["none eligible" if cell.n_ineligible else "any", *[BLANK] * 6]
        return [f"the best {cell.n_members}", BLANK, BLANK, figure(cell.val_accuracy), *[BLANK] * 3]
    return [
        pick.run,
        str(pick.step),
        str(pick.seed),
        figure(pick.val_accuracy, unfinished=summary.is_unfinished(cell.target)),
        figure(pick.variation, ".4f"),
        figure(cell.r0, ".4g"),
        algorithm_text(summary, pick.algorithm, pick.averaging, pick.hparams)
        + (f" on {pick.backbone}" if pick.backbone else ""),
    ]
