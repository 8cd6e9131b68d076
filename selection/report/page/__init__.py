"""The report as one HTML page, which needs no other file and no network."""

import base64
import re
from collections.abc import Sequence

import jinja2

from benchmark.common.console import one_line
from benchmark.common.files import slug
from selection.report.figures.drawing import draw_plate
from selection.report.formats import csv, latex
from selection.report.grid import BLANK, Best
from selection.report.notes import description
from selection.report.page.blocks import LISTED
from selection.report.page.chapters import chapters
from selection.report.page.overview import across_datasets, overview
from selection.report.summary import Summary

# In inches: two panels, which a phone can still show.
_FIGURE_WIDTH = 6.4
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]\d+)?")


def write(summaries: Sequence[Summary]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: one_line(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        base64=_base64,
        csv=csv.write_grid,
        kind=lambda block: type(block).__name__,
        latex=latex.write_grid,
        slug=slug,
        sort_key=_sort_key,
        svg=lambda plate: draw_plate(plate, "svg", _FIGURE_WIDTH),
    )
    environment.tests["best"] = lambda cell: isinstance(cell, Best)
    return environment.get_template("page.jinja").render(
        studies=[(each.title, description(each), chapters(each)) for each in summaries],
        overview=overview(summaries) if len(summaries) > 1 else None,
        across=across_datasets(summaries),
        listed=LISTED,
    )


def _base64(content: bytes | str) -> str:
    encoded = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    return base64.b64encode(encoded).decode()


def _sort_key(figure: str) -> str | None:
    """None where the text itself sorts rightly."""
    if found := _NUMBER.match(figure):
        return None if found[0] == figure else found[0]
    return "" if figure == BLANK else None
