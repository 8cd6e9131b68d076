"""The report as one HTML page, which needs no other file and no network."""

import base64
from collections.abc import Sequence

import jinja2

from benchmark.common.console import one_line
from selection.report.figures.drawing import key_svg, panel_svg
from selection.report.layout import lay_out
from selection.report.page.gallery import chapters
from selection.report.page.listing import listing
from selection.report.summary import Summary


def write(summaries: Sequence[Summary]) -> str:
    studies = [
        {
            "name": summary.name,
            "section": lay_out(summary),
            "chapters": chapters(summary),
            "listing": listing(summary),
        }
        for summary in summaries
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: one_line(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(panel_svg=panel_svg, key_svg=key_svg, data_uri=_data_uri)
    return environment.get_template("page.jinja").render(studies=studies)


def _data_uri(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
