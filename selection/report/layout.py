"""A summary as grids of plain text, which each format for human readers escapes and draws."""

import re
from dataclasses import dataclass, field

from selection.criteria import BASELINE, CRITERIA, OURS
from selection.criteria.builtin import BUILT_IN, DOMAINBED_CRITERIA, PAPER_CRITERIA
from selection.report import analysis
from selection.report.grid import BLANK, Grid, figure
from selection.report.notes import caption, notes, settings_text
from selection.report.summary import Cell, MeasuredRow, Summary

__all__ = ["BLANK", "Grid", "Section", "lay_out", "one_line"]

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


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
    title, options = summary.table.study.dataset, summary.settings
    if not summary.criteria:
        return Section(title, caption(summary), notes=notes(summary))
    if not summary.has_targets:
        picks = _pick_grid(summary, summary.measured)
        return Section(title, caption(summary), details=[picks], notes=notes(summary))
    extras = analysis.recipe_grids(summary)
    if options.curves:
        extras += analysis.curve_grids(summary)
    if options.by:
        shown = _headline(summary, (*DOMAINBED_CRITERIA, OURS))
        tables = [each for each in summary.by_algorithm if each.criterion.name in shown]
        grids = [analysis.algorithm_grid(summary, table) for table in tables]
        return Section(title, caption(summary), None, grids, "", extras, notes(summary))
    shown = _headline(summary, PAPER_CRITERIA)
    rows = [row for row in summary.measured if row.criterion.name in shown]
    if options.brief:
        first = _accuracy_grid(summary, rows)
        return Section(title, caption(summary), first, [], summary.finding, extras, notes(summary))
    details = [*extras, analysis.seed_grid(summary, shown), analysis.spread_grid(summary)]
    return Section(
        title=title,
        caption=caption(summary),
        accuracies=_accuracy_grid(summary, rows),
        analysis=[analysis.comparison_grid(summary)],
        finding=summary.finding,
        details=[*details, _pick_grid(summary, rows)],
        notes=notes(summary),
    )


def _headline(summary: Summary, usual: tuple[str, ...]) -> set[str]:
    """The criteria shown in full: those asked for, or else the usual ones and the user's own."""
    own = {each.name for each in summary.criteria if each not in BUILT_IN}
    return set(summary.settings.criteria) or {*usual, *own}


def one_line(text: str) -> str:
    """Names come from file systems, which allow line breaks and terminal codes in them."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def _accuracy_grid(summary: Summary, rows: list[MeasuredRow]) -> Grid:
    targets = summary.table.study.short_names
    paper_rows: list[list[str]] = []
    other_rows: list[list[str]] = []
    for row in rows:
        group = paper_rows if row.criterion.name in (BASELINE, OURS) else other_rows
        group.append(_accuracy_row(summary, row))
    published_rows = [
        [
            f"{CRITERIA[row.criterion].label} (published)",
            *(figure(row.accuracies[target]) for target in targets),
            figure(row.average),
            figure(row.gain, "+.2f"),
        ]
        for row in summary.published
    ]
    return Grid(
        "Accuracy",
        ["Env", *targets, "avg", "acc inc"],
        "l" + "r" * (len(targets) + 2),
        [group for group in (paper_rows, other_rows, published_rows) if group],
    )


def _accuracy_row(summary: Summary, row: MeasuredRow) -> list[str]:
    targets, unfinished = summary.table.study.short_names, summary.unfinished_targets
    any_unfinished = not unfinished.isdisjoint(targets)
    return [
        row.criterion.label,
        *(
            figure(row.cells[target].accuracy, unfinished=target in unfinished)
            if target in row.cells
            else BLANK
            for target in targets
        ),
        figure(row.average, unfinished=any_unfinished),
        figure(row.gain, "+z.2f", any_unfinished),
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
        return ["none eligible" if cell.n_ineligible else "any", *[BLANK] * 6]
    searched = summary.searched_hparams[pick.algorithm]
    hparams = settings_text({key: pick.hparams[key] for key in searched if key in pick.hparams})
    averaging = "" if pick.averaging == "none" else f" + {pick.averaging}"
    return [
        pick.run,
        str(pick.step),
        str(pick.seed),
        figure(pick.val_accuracy, unfinished=cell.target in summary.unfinished_targets),
        figure(pick.variation, ".4f"),
        figure(cell.r0, ".4g"),
        f"{pick.algorithm}{averaging} {hparams}".rstrip(),
    ]
