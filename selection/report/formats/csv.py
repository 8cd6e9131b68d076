"""CSV: one row for each cell of the table. Averages and gains follow from these."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from selection import published
from selection.report.layout import one_line
from selection.report.summary import Summary

COLUMNS = [
    *("source", "dataset", "preset", "backbone", "algorithm", "criterion", "target", "accuracy"),
    *("run", "step", "r0", "pool_size", "missing_runs", "study"),
]
_POOLED = "all"
_FORMULA = re.compile(r"\s*[-+=@]")
# Such as ColoredMNIST's domains, -90% and +80%: a spreadsheet finds nothing to run in these.
_SIGNED_QUANTITY = re.compile(r"[-+]\.?\d[\w.%°]*")


def write(summaries: Sequence[Summary]) -> str:
    records = [record for summary in summaries for record in _measured(summary)]
    once_each = {summary.table.study.dataset: summary for summary in summaries if summary.published}
    records += [record for summary in once_each.values() for record in _published(summary)]
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _field(value) for key, value in each.items()} for each in records)
    return text.getvalue()


def escape(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running a name as a formula."""
    text = one_line(text)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_QUANTITY.fullmatch(text) else text


def _field(value: Any) -> Any:
    if isinstance(value, float):
        # Rounded, so that the last bits of a sum never change a committed file.
        return f"{value:.8g}"
    return escape(value) if isinstance(value, str) else value


def _measured(summary: Summary) -> Iterator[dict[str, Any]]:
    study, absences = summary.table.study, summary.table.absences
    for row in summary.measured:
        for target, cell in row.cells.items():
            if cell.pick is not None:
                yield {
                    "source": "measured",
                    "dataset": study.dataset,
                    "preset": study.preset,
                    "backbone": study.backbone,
                    "algorithm": _POOLED,
                    "criterion": row.criterion.name,
                    "target": target,
                    "accuracy": cell.accuracy,
                    "run": cell.pick.run,
                    "step": cell.pick.step,
                    "r0": cell.r0,
                    "pool_size": summary.pool_sizes[target],
                    "missing_runs": sum(absence.target == target for absence in absences),
                    "study": summary.name,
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
            }
