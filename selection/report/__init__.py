"""Reports. Candidate tables are merged, summarised as figures, and written in a format."""

from collections.abc import Sequence
from typing import Any

from benchmark.common.errors import UserError
from benchmark.store.candidates import CandidateTable
from selection.report.formats import FORMATS
from selection.report.notes import why_not_allowed
from selection.report.options import Options
from selection.report.summary import Summary, summarise_all

__all__ = ["render"]


def render(tables: Sequence[CandidateTable], format: str = "text", **options: Any) -> str:
    """One section for each study, ending in a newline. `options` are the fields of `Options`."""
    if format not in FORMATS:
        raise UserError(f"There is no format '{format}'. Choose from: {', '.join(FORMATS)}.")
    settings = Options(**options)
    summaries = summarise_all(tables, settings)
    _require_criteria(settings.criteria, summaries)
    return FORMATS[format](summaries)


def _require_criteria(names: Sequence[str], summaries: Sequence[Summary]) -> None:
    allowed = {criterion.name for summary in summaries for criterion in summary.criteria}
    for name in names:
        if name not in allowed and any(summary.pools for summary in summaries):
            raise UserError(f"These runs don't allow '{name}': {why_not_allowed(name)}.")
