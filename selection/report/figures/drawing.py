"""Drawing of plates with matplotlib.

The same plate always gives the same bytes, because no date or random id is written.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy
from PIL import Image

from benchmark.common.console import write_error
from benchmark.common.files import write_bytes
from selection.report.figures.plates import COLOUR_MAP, Panel, Plate, Scale, room_for
from selection.report.formats.latex import bare_tabular

_STYLE = {
    "text.parse_math": False,  # A class may be called $x$.
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # Spares a search for the title's place.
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
_PAPER_WIDTH = 11.0
_RIGHT, _TITLE_LINE, _TOP = 0.16, 0.17, 0.13
_KEY_WIDTH, _SCALE_HEIGHT, _LEGEND_LINE = 3.6, 0.6, 0.2


@contextmanager
def _style() -> Iterator[None]:
    """Apply matplotlib's defaults and our style, ignoring the user's matplotlibrc."""
    defaults: Any = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    with mpl.rc_context(defaults | _STYLE):
        yield


def write_plate(plate: Plate, folder: Path) -> list[Path]:
    """Write NAME.png and NAME.pdf, and NAME.tex if the plate has a table."""
    contents = {format: draw_plate(plate, format) for format in ("png", "pdf")}
    if plate.grid:
        contents["tex"] = bare_tabular(plate.grid).encode("utf-8", "backslashreplace")
    paths = [folder / f"{plate.name}.{format}" for format in contents]
    for path, content in zip(paths, contents.values(), strict=True):
        try:
            write_bytes(path, content)
        except OSError as error:
            raise write_error(path, error) from None
    return paths


def draw_plate(plate: Plate, format: str, most_width: float = _PAPER_WIDTH) -> bytes:
    """Return the plate as an image file's bytes.

    Panels fill rows of at most `most_width` inches, above the legend and the colour bar.
    """
    rows: list[list[Panel]] = []
    for panel in plate.panels:
        if not rows or sum(each.width for each in rows[-1]) + panel.width > most_width:
            rows.append([])
        rows[-1].append(panel)
    width = max(_KEY_WIDTH, *(sum(panel.width for panel in row) for row in rows))
    heights = [max(panel.height for panel in row) for row in rows]
    top = sum(heights) + _key_height(plate, width)
    with _style():
        figure = Figure((width, top))
        for row, height in zip(rows, heights, strict=True):
            left = (width - sum(panel.width for panel in row)) / 2
            for panel in row:
                _add_panel(figure, panel, left, top - panel.height)
                left += panel.width
            top -= height
        _add_key(figure, plate)
        return _save(figure, format)


def _box(figure: Figure, *inches: float) -> tuple[float, float, float, float]:
    """Convert (left, bottom, width, height) from inches to fractions of the figure."""
    left, bottom, width, height = np.array(inches) / np.tile(figure.get_size_inches(), 2)
    return left, bottom, width, height


def _add_panel(figure: Figure, panel: Panel, left: float, bottom: float) -> None:
    """Draw a panel whose lower left corner is at (left, bottom), in inches."""
    top = _TOP + _TITLE_LINE * len(panel.title.splitlines())
    size = panel.width - panel.left - _RIGHT, panel.height - panel.bottom - top
    axes = figure.add_axes(_box(figure, left + panel.left, bottom + panel.bottom, *size))
    axes.set_title(panel.title)
    axes.locator_params(nbins=4)
    # Fixed places, so that nothing has to be measured.
    axes.xaxis.set_label_coords(0.5, -0.28 / size[1])
    axes.yaxis.set_label_coords((0.19 - panel.left) / size[0], 0.5)
    panel.draw(axes)


def _is_side_by_side(plate: Plate, width: float) -> bool:
    """Return whether the legend and the colour bar both exist and fit beside each other."""
    return plate.scale is not None and bool(plate.legend) and width >= 2 * _KEY_WIDTH


def _legend_shape(plate: Plate, width: float) -> tuple[int, int]:
    """Return the legend's numbers of rows and columns."""
    room = width - _KEY_WIDTH * _is_side_by_side(plate, width)
    entry = room_for([label for label, _ in plate.legend]) + 0.3
    columns = max(1, int(room / max(entry, 0.3)))
    rows = -(-len(plate.legend) // columns)
    return rows, -(-len(plate.legend) // max(rows, 1))


def _key_height(plate: Plate, width: float) -> float:
    """Return the height of the legend and the colour bar together, in inches."""
    legend = _LEGEND_LINE * _legend_shape(plate, width)[0] + 0.1 * bool(plate.legend)
    scale = _SCALE_HEIGHT * (plate.scale is not None)
    return max(legend, scale) if _is_side_by_side(plate, width) else legend + scale


def _add_key(figure: Figure, plate: Plate) -> None:
    """Draw the legend and the colour bar below the panels."""
    width = figure.get_figwidth()
    height, beside = _key_height(plate, width), _is_side_by_side(plate, width)
    if plate.scale:
        middle = width - _KEY_WIDTH / 2 if beside else width / 2
        _add_scale(figure, plate.scale, middle, height - _SCALE_HEIGHT if beside else 0)
    if plate.legend:
        legend = figure.legend(
            [Line2D([], [], **style) for _, style in plate.legend],
            ["entry"] * len(plate.legend),
            loc="upper center",
            bbox_to_anchor=_box(figure, 0, 0, width - _KEY_WIDTH * beside, height),
            ncols=_legend_shape(plate, width)[1],
            frameon=False,
            borderaxespad=0,
            columnspacing=1.0,
            handletextpad=0.5,
        )
        # Set afterwards, as some versions of matplotlib drop a label that starts with _.
        for text, (label, _) in zip(legend.get_texts(), plate.legend, strict=True):
            text.set_text(label)


def _add_scale(figure: Figure, scale: Scale, middle: float, bottom: float) -> None:
    axes = figure.add_axes(_box(figure, middle - 1.3, bottom + 0.43, 2.6, 0.1))
    edges = np.linspace(scale.low, scale.high, 49)
    bar = axes.pcolormesh(edges, [0, 1], [edges[1:]], edgecolors="face", linewidth=0.1)
    axes.set(yticks=[], frame_on=False)
    axes.locator_params("x", nbins=5)
    if scale.is_open_below:
        axes.plot(
            0,
            0.5,
            "<",
            color=bar.cmap(0),
            clip_on=False,
            ms=11,
            mew=0,
            transform=offset_copy(axes.transAxes, figure, x=-0.07),
        )
    axes.set_xlabel(scale.label, fontsize=9, labelpad=2)


def _save(figure: Figure, format: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        if format == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=format, dpi=_DPI, metadata=_METADATA[format])
    if format != "png":
        return buffer.getvalue()
    # Without the unused alpha channel, the file is smaller.
    Image.open(buffer).convert("RGB").save(small := io.BytesIO(), "png", dpi=(_DPI, _DPI))
    return small.getvalue()
