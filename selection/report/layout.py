"""A summary as grids of plain text, which each format for human readers escapes and draws."""

import re
from dataclasses import dataclass

from benchmark.store.candidates import NO_TARGET
from selection.criteria import BASELINE, CRITERIA
from selection.report.notes import UNFINISHED_MARK, caption, notes, settings_text
from selection.report.summary import Cell, MeasuredRow, Summary

BLANK = "-"
_PAPER_CRITERIA = (BASELINE, "variation")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    alignment: str  # l or r for each column
    groups: list[list[list[str]]]  # of rows; a rule parts one group from the next

    @property
    def rows(self) -> list[list[str]]:
        return [row for group in self.groups for row in group]


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    accuracies: Grid | None
    details: list[Grid]
    notes: list[str]


def lay_out(summary: Summary) -> Section:
    has_targets = bool(set(summary.pool_sizes) - {NO_TARGET})
    return Section(
        title=summary.table.study.dataset,
        caption=caption(summary),
        accuracies=_accuracy_grid(summary) if has_targets else None,
        details=[_pick_grid(summary)] if summary.measured else [],
        notes=notes(summary),
    )


def one_line(text: str) -> str:
    """Names come from file systems, which allow line breaks and terminal codes in them."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def _figure(value: float | None, spec: str = ".2f", unfinished: bool = False) -> str:
    if value is None:
        return BLANK
    return format(value, spec) + (UNFINISHED_MARK if unfinished else "")


def _accuracy_grid(summary: Summary) -> Grid:
    targets = summary.table.study.short_names
    paper_rows: list[list[str]] = []
    other_rows: list[list[str]] = []
    for row in summary.measured:
        group = paper_rows if row.criterion.name in _PAPER_CRITERIA else other_rows
        group.append(_accuracy_row(summary, row))
    published_rows = [
        [
            f"{CRITERIA[row.criterion].label} (published)",
            *(_figure(row.accuracies[target]) for target in targets),
            _figure(row.average),
            _figure(row.gain, "+.2f"),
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
            _figure(row.cells[target].accuracy, unfinished=target in unfinished)
            if target in row.cells
            else BLANK
            for target in targets
        ),
        _figure(row.average, unfinished=any_unfinished),
        _figure(row.gain, "+z.2f", any_unfinished),
    ]


def _pick_grid(summary: Summary) -> Grid:
    header = ["Env", "Criterion", "Run", "Step", "Seed", "Val acc", "V", "r0", "Algorithm"]
    groups = [
        [
            [target, row.criterion.label, *_pick_columns(summary, row.cells[target])]
            for row in summary.measured
        ]
        for target in summary.pool_sizes
    ]
    return Grid("The candidate behind each cell", header, "lllrrrrrl", groups)


def _pick_columns(summary: Summary, cell: Cell) -> list[str]:
    if (pick := cell.pick) is None:
        return ["none eligible", *[BLANK] * 6]
    searched = summary.searched_hparams[pick.algorithm]
    hparams = settings_text({key: pick.hparams[key] for key in searched if key in pick.hparams})
    averaging = "" if pick.averaging == "none" else f" + {pick.averaging}"
    return [
        pick.run,
        str(pick.step),
        str(pick.seed),
        _figure(pick.val_accuracy, unfinished=cell.target in summary.unfinished_targets),
        _figure(pick.variation, ".4f"),
        _figure(cell.r0, ".4g"),
        f"{pick.algorithm}{averaging} {hparams}".rstrip(),
    ]
