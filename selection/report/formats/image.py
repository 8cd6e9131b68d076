"""PNG, PDF and SVG images of figures, drawn with matplotlib.

The same figure always gives the same bytes, because no date or random id is written.
"""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.figure
import numpy as np
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy
from PIL import Image

from benchmark.common.console import write_error
from benchmark.common.files import write_bytes
from selection.report.blocks import ColourBar, Figure, Panel
from selection.report.figures.style import COLOUR_MAP, label_width
from selection.report.formats.latex import bare_tabular

# `Figure` is the report's description of a figure, so matplotlib's own class is called Canvas.
Canvas = matplotlib.figure.Figure

_STYLE = {
    "text.parse_math": False,  # A class may be called $x$.
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # This spares a search for the title's place.
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "legend.fontsize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "image.cmap": COLOUR_MAP,
    "pdf.fonttype": 42,  # Many publishers refuse type 3.
    "svg.fonttype": "none",  # The browser has more alphabets than matplotlib's font.
    "svg.hashsalt": "shiftbed",
}
_METADATA = {
    "svg": {"Date": None, "Creator": None, "Format": None, "Type": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
    "png": {},
}
_DPI = 170

# These lengths are in inches.
_PAPER_WIDTH = 11.0  # This limits a row of panels in a PNG or PDF file.
_PANEL_RIGHT_MARGIN = 0.16
_PANEL_TOP_MARGIN = 0.13
_TITLE_LINE_HEIGHT = 0.17
_KEY_WIDTH = 3.6  # The key is the legend together with the colour bar.
_COLOUR_BAR_HEIGHT = 0.6
_LEGEND_LINE_HEIGHT = 0.2


@contextmanager
def _style() -> Iterator[None]:
    """Apply matplotlib's defaults and our style, ignoring the user's matplotlibrc."""
    defaults: Any = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    with mpl.rc_context(defaults | _STYLE):
        yield


def write_figure(figure: Figure, folder: Path) -> list[Path]:
    """Write NAME.png and NAME.pdf, and NAME.tex if the figure has a table."""
    contents = {format: draw_figure(figure, format) for format in ("png", "pdf")}
    if figure.table:
        contents["tex"] = bare_tabular(figure.table).encode("utf-8", "backslashreplace")
    paths = [folder / f"{figure.name}.{format}" for format in contents]
    for path, content in zip(paths, contents.values(), strict=True):
        try:
            write_bytes(path, content)
        except OSError as error:
            raise write_error(path, error) from None
    return paths


def draw_figure(figure: Figure, format: str, max_width: float = _PAPER_WIDTH) -> bytes:
    """Return the figure as an image file's bytes.

    Panels fill rows of at most `max_width` inches, above the legend and the colour bar.
    """
    rows: list[list[Panel]] = []
    for panel in figure.panels:
        if not rows or sum(each.width for each in rows[-1]) + panel.width > max_width:
            rows.append([])
        rows[-1].append(panel)
    width = max(_KEY_WIDTH, *(sum(panel.width for panel in row) for row in rows))
    heights = [max(panel.height for panel in row) for row in rows]
    top = sum(heights) + _key_height(figure, width)
    with _style():
        canvas = Canvas((width, top))
        for row, height in zip(rows, heights, strict=True):
            left = (width - sum(panel.width for panel in row)) / 2
            for panel in row:
                _add_panel(canvas, panel, left, top - panel.height)
                left += panel.width
            top -= height
        _add_key(canvas, figure)
        return _save(canvas, format)


def _canvas_fractions(canvas: Canvas, *inches: float) -> tuple[float, float, float, float]:
    """Convert (left, bottom, width, height) from inches to fractions of the canvas."""
    left, bottom, width, height = np.array(inches) / np.tile(canvas.get_size_inches(), 2)
    return left, bottom, width, height


def _add_panel(canvas: Canvas, panel: Panel, left: float, bottom: float) -> None:
    """Draw a panel whose lower left corner is at (left, bottom), in inches.

    `panel.left` and `panel.bottom` are the margins between that corner and the axes.
    """
    top_margin = _PANEL_TOP_MARGIN + _TITLE_LINE_HEIGHT * len(panel.title.splitlines())
    axes_size = (
        panel.width - panel.left - _PANEL_RIGHT_MARGIN,
        panel.height - panel.bottom - top_margin,
    )
    axes = canvas.add_axes(
        _canvas_fractions(canvas, left + panel.left, bottom + panel.bottom, *axes_size)
    )
    axes.set_title(panel.title)
    axes.locator_params(nbins=4)
    # The labels have fixed places, so that nothing has to be measured.
    axes.xaxis.set_label_coords(0.5, -0.28 / axes_size[1])
    axes.yaxis.set_label_coords((0.19 - panel.left) / axes_size[0], 0.5)
    panel.draw(axes)


def _is_side_by_side(figure: Figure, width: float) -> bool:
    """Return whether the legend and the colour bar both exist and fit beside each other."""
    return figure.colour_bar is not None and bool(figure.legend) and width >= 2 * _KEY_WIDTH


def _legend_shape(figure: Figure, width: float) -> tuple[int, int]:
    """Return the legend's numbers of rows and columns."""
    available_width = width - _KEY_WIDTH if _is_side_by_side(figure, width) else width
    entry_width = label_width([label for label, _ in figure.legend]) + 0.3
    columns = max(1, int(available_width / max(entry_width, 0.3)))
    rows = math.ceil(len(figure.legend) / columns)
    return rows, math.ceil(len(figure.legend) / max(rows, 1))


def _key_height(figure: Figure, width: float) -> float:
    """Return the height of the legend and the colour bar together, in inches."""
    legend = _LEGEND_LINE_HEIGHT * _legend_shape(figure, width)[0] + 0.1 if figure.legend else 0
    colour_bar = _COLOUR_BAR_HEIGHT if figure.colour_bar else 0
    return max(legend, colour_bar) if _is_side_by_side(figure, width) else legend + colour_bar


def _add_key(canvas: Canvas, figure: Figure) -> None:
    """Draw the legend and the colour bar below the panels."""
    width = canvas.get_figwidth()
    height = _key_height(figure, width)
    beside = _is_side_by_side(figure, width)
    if figure.colour_bar:
        middle = width - _KEY_WIDTH / 2 if beside else width / 2
        _add_colour_bar(
            canvas, figure.colour_bar, middle, height - _COLOUR_BAR_HEIGHT if beside else 0
        )
    if figure.legend:
        legend = canvas.legend(
            [Line2D([], [], **style) for _, style in figure.legend],
            ["entry"] * len(figure.legend),
            loc="upper center",
            bbox_to_anchor=_canvas_fractions(
                canvas, 0, 0, width - _KEY_WIDTH if beside else width, height
            ),
            ncols=_legend_shape(figure, width)[1],
            frameon=False,
            borderaxespad=0,
            columnspacing=1.0,
            handletextpad=0.5,
        )
        # Labels are set afterwards, as some versions of matplotlib drop one that starts with _.
        for text, (label, _) in zip(legend.get_texts(), figure.legend, strict=True):
            text.set_text(label)


def _add_colour_bar(canvas: Canvas, colour_bar: ColourBar, middle: float, bottom: float) -> None:
    """Draw a colour bar that is centred on x = `middle` and starts at y = `bottom`, in inches."""
    axes = canvas.add_axes(_canvas_fractions(canvas, middle - 1.3, bottom + 0.43, 2.6, 0.1))
    edges = np.linspace(colour_bar.low, colour_bar.high, 49)
    bar = axes.pcolormesh(edges, [0, 1], [edges[1:]], edgecolors="face", linewidth=0.1)
    axes.set(yticks=[], frame_on=False)
    axes.locator_params("x", nbins=5)
    if colour_bar.is_open_below:  # An arrow shows that lower values take the lowest colour.
        axes.plot(
            0,
            0.5,
            "<",
            color=bar.cmap(0),
            clip_on=False,
            ms=11,
            mew=0,
            transform=offset_copy(axes.transAxes, canvas, x=-0.07),
        )
    axes.set_xlabel(colour_bar.label, fontsize=9, labelpad=2)


def _save(canvas: Canvas, format: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        if format == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas.savefig(buffer, format=format, dpi=_DPI, metadata=_METADATA[format])
    if format != "png":
        return buffer.getvalue()
    # Without the unused alpha channel, the file is smaller.
    without_alpha = io.BytesIO()
    Image.open(buffer).convert("RGB").save(without_alpha, "png", dpi=(_DPI, _DPI))
    return without_alpha.getvalue()
