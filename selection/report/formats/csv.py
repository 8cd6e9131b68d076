"""CSV: one row for each cell of the table. Averages and gains follow from these."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any

from benchmark.common.console import FORMULA, one_line
from selection import published
from selection.report.summary import Summary

COLUMNS = [
    *("source", "dataset", "preset", "backbone", "algorithm", "criterion", "target", "accuracy"),
    *("run", "step", "r0", "pool_size", "missing_runs", "study", "error", "seeds"),
    *("metric", "access", "members"),
]
_POOLED = "all"


def write(summaries: Sequence[Summary]) -> str:
    by_algorithm = any(summary.settings.by for summary in summaries)
    measured = _measured_by_algorithm if by_algorithm else _measured
    cited = _published_by_algorithm if by_algorithm else _published
    records = [record for summary in summaries for record in measured(summary)]
    # Studies of one data set share their published figures.
    once_each = {tuple(each.items()): each for summary in summaries for each in cited(summary)}
    records += once_each.values()
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _field(value) for key, value in each.items()} for each in records)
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
    for table in summary.by_algorithm:
        for row in table.rows:
            for target, cell in row.cells.items():
                yield {
                    **_measured_cell(summary, table.criterion.name, target, table.criterion.access),
                    "algorithm": row.algorithm,
                    "accuracy": cell.mean,
                    "error": summary.settings.error_of(cell),
                    "seeds": cell.n,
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
