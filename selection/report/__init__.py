"""Reports, which present evaluations as text, tables and figures. They decide nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmark.common.errors import UserError, suggest
from benchmark.store.candidates import CandidateTable
from selection.evaluation import Evaluation, evaluate
from selection.evaluation.algorithms import by_algorithm
from selection.methods import find_method
from selection.report.blocks import Figure, Section
from selection.report.formats import csv, json, latex, markdown, text
from selection.report.naming import titles_of
from selection.report.options import ReportOptions
from selection.report.outlines.printed import overview_sections, report_sections
from selection.report.outlines.screen import screen_section
from selection.report.overview import papers_experiments_first


def _printed_sections(evaluations: Sequence[Evaluation], options: ReportOptions) -> list[Section]:
    """Return the sections of a one-screen summary, an overview or a full report.

    `options.screen` asks for the first, and `options.overview` for the second. `options.by` is
    "algorithm" in a report that compares algorithms, and None in one that compares methods.
    """
    if options.screen and not options.by:
        titles = titles_of(evaluations)
        return [screen_section(each, titles[each.name], options) for each in evaluations]
    if options.overview:
        return overview_sections(evaluations)
    return report_sections(evaluations, options)


def _render_page(evaluations: Sequence[Evaluation], options: ReportOptions) -> str:
    # These are imported here, as they load matplotlib and numba.
    from selection.report.formats import html
    from selection.report.outlines import page

    # The studies that repeat an experiment of the paper come first.
    studies = papers_experiments_first(evaluations)
    return html.render(
        page.study_sections(studies, options), page.overview_section(studies, options)
    )


FORMATS: dict[str, Callable[[Sequence[Evaluation], ReportOptions], str]] = {
    "text": lambda evaluations, options: text.render(_printed_sections(evaluations, options)),
    "md": lambda evaluations, options: markdown.render(_printed_sections(evaluations, options)),
    "tex": lambda evaluations, options: latex.render(_printed_sections(evaluations, options)),
    "csv": csv.render,
    "json": json.render,
    "html": _render_page,
}
_FORMAT_BY_SUFFIX = {"": "text", ".txt": "text", **{f".{name}": name for name in FORMATS}}


# This pattern matches a report in any format, so that only our own files are overwritten.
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
            f"No format has the suffix '{suffix}'. Add --format, one of: {', '.join(FORMATS)}."
        )
    return _FORMAT_BY_SUFFIX[suffix]


def render(tables: Sequence[CandidateTable], format: str = "text", **options: Any) -> str:
    """Return a report with one section for each study, ending in a newline.

    `options` are the fields of `ReportOptions`.
    """
    settings = ReportOptions(**options)
    return render_evaluations(evaluate(tables, settings), format, settings)


def render_evaluations(
    evaluations: Sequence[Evaluation], format: str, options: ReportOptions
) -> str:
    """Return the report on studies that have been evaluated with these options."""
    if format not in FORMATS:
        raise UserError(f"There is no format '{format}'. Choose from: {', '.join(FORMATS)}.")
    if format == "html":  # A page has every chapter.
        options = replace(options, by=None)
    # A summary has a row for each algorithm, and a column for each data set.
    elif options.summary or options.baseline_algorithm:
        options = replace(options, by="algorithm")
    _check_names(evaluations, options)
    return FORMATS[format](evaluations, options)


def write_figures(
    evaluations: Sequence[Evaluation], options: ReportOptions, folder: Path
) -> list[Path]:
    """Write the page's figures as PDF and PNG. With several studies, each gets a subfolder."""
    from selection.report.formats.image import write_figure
    from selection.report.outlines.page import chapters

    paths = []
    for evaluation in evaluations:
        study_folder = folder / evaluation.name if len(evaluations) > 1 else folder
        for chapter in chapters(evaluation, options):
            for block in chapter.blocks:
                if isinstance(block, Figure):
                    paths += write_figure(block, study_folder)
    return paths


def _check_names(evaluations: Sequence[Evaluation], options: ReportOptions) -> None:
    """Raise UserError if the runs lack a requested criterion or baseline."""
    baseline = options.baseline_method
    if baseline and not all(evaluation.allows(baseline) for evaluation in evaluations):
        raise UserError(f"These runs don't allow '{baseline.name}': {baseline.requirement}.")
    # A report by algorithm has only the methods that pick one candidate, and so no ensembles.
    allowed = {
        method.name
        for evaluation in evaluations
        for method in (evaluation.picking_methods if options.by else evaluation.methods)
    }
    for name in options.criteria:
        if name not in allowed and any(each.pools for each in evaluations):
            raise UserError(f"These runs don't allow '{name}': {find_method(name).requirement}.")
    if wanted := options.baseline_algorithm:
        first_tables = [table for each in evaluations for table in by_algorithm(each)[:1]]
        if not any(table.baseline for table in first_tables):
            labels = [row.label for table in first_tables for row in table.rows]
            hint = (
                suggest(wanted, [*labels, *sorted(allowed)]) if labels else "No run has a target."
            )
            raise UserError(f"These runs have no algorithm or rule '{wanted}'. {hint}")
