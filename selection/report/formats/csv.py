"""CSV: one row for each cell of the table. Averages and gains follow from these."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from benchmark.common.console import FORMULA, one_line
from selection import published
from selection.report.across import across, side_by_side
from selection.report.algorithms import Average
from selection.report.grid import BLANK, Grid
from selection.report.summary import Summary
from selection.statistics import Estimate

COLUMNS = [
    *("source", "dataset", "preset", "backbone", "algorithm", "criterion", "target", "accuracy"),
    *("run", "step", "r0", "pool_size", "missing_runs", "study", "error", "seeds"),
    *("metric", "access", "members", "underfit", "baseline", "difference", "low", "high"),
]
_POOLED = "all"
# The mean over data sets has these where they all agree.
_OF_A_ROW = (
    *("source", "preset", "backbone", "algorithm", "criterion", "target", "study"),
    *("metric", "access"),
)


def write(summaries: Sequence[Summary]) -> str:
    if any(summary.settings.summary for summary in summaries):
        records = [record for studies in side_by_side(summaries) for record in _across(studies)]
    else:
        by_algorithm = any(summary.settings.by for summary in summaries)
        measured = _measured_by_algorithm if by_algorithm else _measured
        cited = _published_by_algorithm if by_algorithm else _published
        records = [record for summary in summaries for record in measured(summary)]
        # Studies of one data set share their published figures.
        records += {tuple(x.items()): x for summary in summaries for x in cited(summary)}.values()
    return _lines([COLUMNS, *([record.get(name) for name in COLUMNS] for record in records)])


def write_grid(grid: Grid) -> str:
    """As it is shown, but that a mean and its error get a column each."""
    columns = []
    for name, side, *cells in zip(grid.header, grid.alignment, *grid.rows, strict=True):
        cells = ["" if (side, cell) == ("r", BLANK) else cell for cell in cells]
        if side == "r" and any("±" in cell for cell in cells):
            means, _, errors = zip(*(cell.partition(" ± ") for cell in cells), strict=True)
            columns += [[name, *means], [f"{name} error", *errors]]
        elif name == "95% interval":
            lows, _, highs = zip(*(cell.partition(" to ") for cell in cells), strict=True)
            columns += [["95% low", *lows], ["95% high", *highs]]
        else:
            columns.append([name, *cells])
    return _lines(zip(*columns, strict=True))


def _lines(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_field, row) for row in rows)
    return text.getvalue()


def _field(value: Any) -> Any:
    if isinstance(value, float):
        # Rounded, so that the last bits of a sum never change a committed file.
        return f"{value:.8g}"
    if not isinstance(value, str):
        return value
    # A leading apostrophe stops a spreadsheet from running a name as a formula.
    return f"'{text}" if FORMULA.match(text := one_line(value)) else text


def _measured_cell(
    summary: Summary, criterion: str, target: str, access: str = "none"
) -> dict[str, Any]:
    study = summary.table.study
    return {
        "source": "measured",
        "dataset": study.dataset,
        "preset": study.preset,
        "backbone": study.backbone,
        "criterion": criterion,
        "target": target,
        "missing_runs": sum(absence.target == target for absence in summary.table.absences),
        "study": summary.name,
        "metric": summary.metric.name,
        "access": access,
    }


def _measured(summary: Summary) -> Iterator[dict[str, Any]]:
    for row in summary.measured:
        for target, cell in row.cells.items():
            if cell.pick or cell.n_members or cell.accuracy is not None:
                yield {
                    **_measured_cell(summary, row.criterion.name, target, row.criterion.access),
                    "algorithm": _POOLED,
                    "accuracy": cell.accuracy,
                    "run": cell.pick and cell.pick.run,
                    "step": cell.pick and cell.pick.step,
                    "r0": cell.r0,
                    "pool_size": summary.pool_sizes[target],
                    "members": cell.n_members or None,
                    "underfit": cell.pick and int(cell.pick.run in summary.underfit.index),
                    **(
                        {"backbone": cell.pick.backbone} if cell.pick and cell.pick.backbone else {}
                    ),
                }
    for target, accuracy in summary.majority.items() if not summary.settings.criteria else ():
        yield {
            **_measured_cell(summary, "majority", target),
            "algorithm": _POOLED,
            "accuracy": accuracy,
        }


def _measured_by_algorithm(summary: Summary) -> Iterator[dict[str, Any]]:
    for table in summary.by_algorithm():
        for row in table.rows:
            for target, cell in row.cells.items():
                yield {
                    **_measured_cell(summary, table.criterion.name, target, table.criterion.access),
                    "algorithm": row.algorithm,
                    "accuracy": cell.mean,
                    "error": summary.settings.error_of(cell),
                    "seeds": cell.n,
                    "underfit": row.underfit.get(target, 0),
                    **_paired(table.baseline, row.differences[target]),
                }


def _paired(baseline: str | None, difference: Estimate | None) -> dict[str, Any]:
    if difference is None:
        return {}
    ends = {"low": difference.low, "high": difference.high}
    return {"baseline": baseline, "difference": difference.mean, **ends}


def _averaged(summary: Summary, average: Average) -> dict[str, Any]:
    mean = average.over_seeds
    spread = {"error": summary.settings.error_of(mean), "seeds": mean.n} if mean else {}
    return {"accuracy": average.mean, **spread}


def _across(studies: Sequence[Summary]) -> Iterator[dict[str, Any]]:
    for table in across(studies):
        for row in table.rows:
            records: list[dict[str, Any]] = [
                {
                    **_measured_cell(
                        each, table.criterion.name, published.AVERAGE, table.criterion.access
                    ),
                    "algorithm": row.algorithm,
                    "missing_runs": len(each.table.absences),
                    "underfit": sum(own.underfit.values()),
                    **_averaged(each, own.overall),
                    **_paired(table.baseline, own.difference),
                }
                for each in studies
                if (own := row.by_dataset.get(each.table.study.dataset)) and own.overall
            ]
            yield from records
            if row.overall:
                yield {
                    **{x: records[0][x] for x in _OF_A_ROW if len({r[x] for r in records}) == 1},
                    **{x: sum(each[x] for each in records) for x in ("missing_runs", "underfit")},
                    "dataset": published.AVERAGE,
                    **_averaged(studies[0], row.overall),
                    **_paired(table.baseline, row.difference),
                }


def _published_by_algorithm(summary: Summary) -> Iterator[dict[str, Any]]:
    for figure in summary.published_figures:
        if summary.settings.asks_for(figure.criterion):
            yield {
                "source": "published",
                "dataset": summary.table.study.dataset,
                "algorithm": figure.algorithm,
                "criterion": figure.criterion,
                "target": figure.target,
                "accuracy": figure.accuracy,
                "study": figure.citation,
                "metric": summary.metric.name,
            }


def _published(summary: Summary) -> Iterator[dict[str, Any]]:
    for row in summary.published:
        for target, accuracy in row.accuracies.items():
            yield {
                "source": "published",
                "dataset": summary.table.study.dataset,
                "preset": published.PRESET,
                "backbone": published.BACKBONE,
                "algorithm": _POOLED,
                "criterion": row.criterion,
                "target": target,
                "accuracy": accuracy,
                "study": published.CITATION,
                "metric": summary.metric.name,
            }
