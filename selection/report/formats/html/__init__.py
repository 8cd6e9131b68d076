"""HTML pages that need no other file and no network. `blocks.jinja` renders each kind of block."""

import base64
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jinja2

from benchmark.common.console import one_line
from benchmark.common.files import slug
from selection.report.blocks import Section, Table
from selection.report.cells import BLANK, NumberCell, is_best
from selection.report.formats import csv, latex
from selection.report.formats.image import draw_figure

# This many inches hold two panels, which a phone can still show.
_FIGURE_WIDTH = 6.4


def render(studies: Sequence[Section], overview: Section | None = None) -> str:
    """Return an interactive page with a section for each study, behind an optional overview."""
    template = _environment().get_template("page.jinja")
    return template.render(
        studies=studies, overview=overview, is_interactive=True, file_name=_FileNamer()
    )


def render_template(source: str, **variables: Any) -> str:
    """Return a page without scripts from a template, which may import `blocks.jinja`."""
    return _environment().from_string(source).render(is_interactive=False, **variables)


class _FileNamer(Counter[str]):
    """Gives each download a unique file name, by numbering repeats."""

    def __call__(self, study: str, title: str) -> str:
        # A slug is a text in a form that is safe in a file's name.
        name = f"{slug(study)}-{slug(title)}"
        self[name] += 1
        return name if self[name] == 1 else f"{name}-{self[name]}"


def _environment() -> jinja2.Environment:
    """Return a Jinja environment that escapes users' text, so that it is never read as HTML."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("selection.report.formats", "html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: one_line(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        base64=_base64,
        csv=csv.render_table,
        filter_choices=_filter_choices,
        kind=lambda block: type(block).__name__,
        latex=latex.render_table,
        sort_key=_sort_key,
        svg=lambda figure: draw_figure(figure, "svg", _FIGURE_WIDTH),
    )
    environment.tests["best"] = is_best  # The best number in a column is set in bold.
    return environment


def _base64(content: bytes | str) -> str:
    encoded = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    return base64.b64encode(encoded).decode()


def _filter_choices(table: Table, column: str) -> list[str]:
    """Return the values that the reader can filter a column by, with numbers in numeric order."""
    index = table.header.index(column)
    values = {row[index] for row in table.rows}
    if column == table.list_column:  # Each of its cells holds several values.
        values = {value for cell in values for value in cell.split(", ")}
    return sorted(values - {""}, key=lambda x: (len(x) if x.isdigit() else 1, x.casefold()))


def _sort_key(cell: str) -> str | None:
    """Return the value by which the browser sorts a cell, or None to sort by its text."""
    # `numbers` are the unrounded values behind the text. A `BLANK` cell shows only a dash.
    if isinstance(cell, NumberCell) and cell.numbers:
        return f"{next(iter(cell.numbers.values())):.8g}"
    return "" if cell == BLANK else None
