"""Reports. Candidate tables are merged, summarised as figures, and written in a format."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from benchmark.common.console import warn
from benchmark.common.errors import UserError
from benchmark.store.candidates import CandidateTable
from selection.predictions.columns import metric_of, under, with_columns
from selection.predictions.ensembles import ensembles_of
from selection.report.formats import csv, json, latex, markdown, text
from selection.report.merge import merge_tables, pool_studies
from selection.report.notes import why_not_allowed
from selection.report.options import Options
from selection.report.summary import Summary


def _page(summaries: Sequence[Summary]) -> str:
    from selection.report import page  # Late, as it loads matplotlib and numba.

    return page.write(summaries)


FORMATS: dict[str, Callable[[Sequence[Summary]], str]] = {
    "text": text.write,
    "md": markdown.write,
    "tex": latex.write,
    "csv": csv.write,
    "json": json.write,
    "html": _page,
}
_FORMAT_BY_SUFFIX = {"": "text", ".txt": "text", **{f".{name}": name for name in FORMATS}}


def format_of(suffix: str) -> str:
    if suffix not in _FORMAT_BY_SUFFIX:
        raise UserError(
            f"No format goes by the suffix '{suffix}'. Add --format, one of: {', '.join(FORMATS)}."
        )
    return _FORMAT_BY_SUFFIX[suffix]


def summarise(tables: Sequence[CandidateTable], settings: Options) -> list[Summary]:
    """One for each study that can be measured by the metric."""
    studies = merge_tables([with_columns(table) for table in tables])
    summaries, refusals = [], {}
    for name, table in (pool_studies(studies) if settings.pool else studies).items():
        try:
            metric = metric_of(table, settings.metric)
        except UserError as error:
            refusals[name] = error
            continue
        table = replace(table, ensembles=ensembles_of(table, [metric], settings.members))
        summaries.append(Summary(name, under(table, metric), replace(settings, metric=metric.name)))
    for name, refusal in refusals.items():
        if not summaries:
            raise refusal
        warn(f"{name} is left out. {refusal}")
    counts = Counter(each.table.study.dataset for each in summaries)
    return [replace(each, has_namesake=counts[each.table.study.dataset] > 1) for each in summaries]


def render(tables: Sequence[CandidateTable], format: str = "text", **options: Any) -> str:
    """One section for each study, ending in a newline. `options` are the fields of `Options`."""
    if format not in FORMATS:
        raise UserError(f"There is no format '{format}'. Choose from: {', '.join(FORMATS)}.")
    settings = Options(**options)
    summaries = summarise(tables, settings)
    allowed = {criterion.name for summary in summaries for criterion in summary.criteria}
    for name in settings.criteria:
        if name not in allowed and any(summary.pools for summary in summaries):
            raise UserError(f"These runs don't allow '{name}': {why_not_allowed(name)}.")
    return FORMATS[format](summaries)
