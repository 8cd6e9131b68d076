"""Reports. Candidate tables are merged, summarised as figures, and written in a format."""

from collections.abc import Sequence
from typing import Any

from benchmark.store.candidates import CandidateTable
from selection.criteria import Settings
from selection.errors import SelectionError
from selection.report.formats import FORMATS
from selection.report.merge import merge_tables
from selection.report.summary import summarise

__all__ = ["render"]


def render(tables: Sequence[CandidateTable], format: str = "text", **options: Any) -> str:
    """One section for each study, ending in a newline. `options` are the fields of `Settings`."""
    if format not in FORMATS:
        raise SelectionError(f"There is no format '{format}'. Choose from: {', '.join(FORMATS)}.")
    settings = Settings(**options)
    studies = merge_tables(tables)
    return FORMATS[format]([summarise(name, table, settings) for name, table in studies.items()])
