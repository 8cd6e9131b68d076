"""Reports, which present evaluations as text, tables and figures. They decide nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from benchmark.common.errors import UserError, suggest
from benchmark.store.candidates import CandidateTable
from selection.evaluation import Evaluation, evaluate
from selection.evaluation.algorithms import by_algorithm
from selection.report.cautions import why_not_allowed
from selection.report.formats import csv, json, latex, markdown, text
from selection.report.layout import ReportOptions, Section, build_sections
from selection.report.naming import titles_of
from selection.report.overview import overview_sections
from selection.report.screen import on_one_screen


def _sections(evaluations: Sequence[Evaluation], options: ReportOptions) -> list[Section]:
    """Return the sections of a one-screen summary, an overview or a full report."""
    if options.screen and not options.by:
        titles = titles_of(evaluations)
        return [on_one_screen(each, titles[each.name], options) for each in evaluations]
    return (
        overview_sections(evaluations) if options.overview else build_sections(evaluations, options)
    )


def _page(evaluations: Sequence[Evaluation], options: ReportOptions) -> str:
    from selection.report import page  # Imported here, as it loads matplotlib and numba.

    return page.write(evaluations, options)


FORMATS: dict[str, Callable[[Sequence[Evaluation], ReportOptions], str]] = {
    "text": lambda *report: text.write(_sections(*report)),
    "md": lambda *report: markdown.write(_sections(*report)),
    "tex": lambda *report: latex.write(_sections(*report)),
    "csv": csv.write,
    "json": json.write,
    "html": _page,
}
_FORMAT_BY_SUFFIX = {"": "text", ".txt": "text", **{f".{name}": name for name in FORMATS}}


# Matches the start of a report in any format, so that only our own files are overwritten.
SIGNATURE = "|".join(
    [
        r"\A(## .*\n\n|.*\n=+\n)((.*: )?Preset \S.*,\sbackbone\s|Of Ye et al)",
        r"\\def\\shiftbedend",
        r"\Asource,dataset,preset,backbone,",
        r'\A\{\n "format_version": \d+,\n "studies"',
        " · shiftbed</title>",
    ]
).encode()


def format_of_suffix(suffix: str) -> str:
    """Return the report format that a file suffix stands for."""
    if suffix not in _FORMAT_BY_SUFFIX:
        raise UserError(
            f"No format goes by the suffix '{suffix}'. Add --format, one of: {', '.join(FORMATS)}."
        )
    return _FORMAT_BY_SUFFIX[suffix]


def render(tables: Sequence[CandidateTable], format: str = "text", **options: Any) -> str:
    """Return a report with one section for each study, ending in a newline.

    `options` are the fields of `ReportOptions`.
    """
    if format not in FORMATS:
        raise UserError(f"There is no format '{format}'. Choose from: {', '.join(FORMATS)}.")
    settings = ReportOptions(**options)
    if format == "html":  # A page has every chapter.
        settings = replace(settings, by=None)
    elif settings.summary or settings.baseline_algorithm:
        settings = replace(settings, by="algorithm")
    evaluations = evaluate(tables, settings)
    shown = (
        evaluation.picking_methods if settings.by else evaluation.methods
        for evaluation in evaluations
    )
    allowed = {method.name for methods in shown for method in methods}
    if (against := settings.baseline_method) and not all(
        evaluation.allows(against) for evaluation in evaluations
    ):
        raise UserError(
            f"These runs don't allow '{against.name}': {why_not_allowed(against.name)}."
        )
    for name in settings.criteria:
        if name not in allowed and any(each.pools for each in evaluations):
            raise UserError(f"These runs don't allow '{name}': {why_not_allowed(name)}.")
    if wanted := settings.baseline_algorithm:
        first_tables = [table for each in evaluations for table in by_algorithm(each)[:1]]
        if not any(table.baseline for table in first_tables):
            labels = [row.label for table in first_tables for row in table.rows]
            hint = (
                suggest(wanted, [*labels, *sorted(allowed)]) if labels else "No run has a target."
            )
            raise UserError(f"These runs have no algorithm or rule '{wanted}'. {hint}")
    return FORMATS[format](evaluations, settings)
