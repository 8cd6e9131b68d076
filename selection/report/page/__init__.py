"""The report as one HTML page, which needs no other file and no network."""

import base64
from collections.abc import Sequence

import jinja2

from benchmark.common.console import one_line
from benchmark.common.files import slug
from selection.evaluation import Evaluation
from selection.report.figures.drawing import draw_plate
from selection.report.formats import csv, latex
from selection.report.grid import BLANK, Figure, is_best
from selection.report.layout import Options
from selection.report.naming import titles_of
from selection.report.notes import description
from selection.report.page.blocks import LISTED
from selection.report.page.chapters import across_datasets, chapters, overview

# In inches: two panels, which a phone can still show.
_FIGURE_WIDTH = 6.4


def write(evaluations: Sequence[Evaluation], options: Options) -> str:
    titles = titles_of(evaluations)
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
    environment.tests["best"] = is_best
    return environment.get_template("page.jinja").render(
        studies=[
            (titles[each.name], description(each), chapters(each, options)) for each in evaluations
        ],
        overview=overview(evaluations) if len(evaluations) > 1 else None,
        across=across_datasets(evaluations),
        listed=LISTED,
    )


def _base64(content: bytes | str) -> str:
    encoded = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    return base64.b64encode(encoded).decode()


def _sort_key(cell: str) -> str | None:
    """None where the text itself sorts rightly."""
    if isinstance(cell, Figure) and cell.numbers:
        return f"{next(iter(cell.numbers.values())):.8g}"
    return "" if cell == BLANK else None
