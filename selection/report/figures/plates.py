"""Descriptions of figures, independent of layout.

A paper sets a figure's panels in one row, and the HTML page sets them in several.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from benchmark.common.console import one_line
from selection.report.grid import Grid

if TYPE_CHECKING:
    import matplotlib.axes

# Okabe and Ito's colours, and viridis: both stay distinct under colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
RED, GREY = "#D55E00", "#666666"
COLOUR_MAP = "viridis"
MARKERS = "os^vDPX"
_DASHES = ("-", "--", "-.")
_INCHES_PER_LETTER = 0.078

Axes: TypeAlias = "matplotlib.axes.Axes"
Style = dict[str, Any]  # matplotlib's keywords for a line


@dataclass(frozen=True)
class Panel:
    """One subplot, with lengths in inches.

    Margins are fixed, because fitting them would draw everything twice.
    """

    title: str
    draw: Callable[[Axes], None]
    width: float = 2.7
    height: float = 2.6
    left: float = 0.62
    bottom: float = 0.5


@dataclass(frozen=True)
class Scale:
    """The label and range of a colour bar."""

    label: str
    low: float
    high: float
    is_open_below: bool = False  # Lower values take the lowest colour.


@dataclass(frozen=True)
class Plate:
    """A figure: its panels, caption, legend and colour bar."""

    name: str  # the stem of its file names
    title: str
    caption: str
    panels: list[Panel]
    legend: list[tuple[str, Style]] = field(default_factory=list)
    scale: Scale | None = None
    grid: Grid | None = None  # the same numbers as a table, with every name in full


def line_style(index: int) -> Style:
    dashes, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": _DASHES[dashes % len(_DASHES)]}


def draw_cells(axes: Axes, values: np.ndarray, low: float, high: float) -> None:
    """Draw a matrix as vector shapes, not a bitmap.

    Cell (0, 0) is at the top left, and each cell is centred on its indices.
    """
    rows, columns = (np.arange(size + 1) - 0.5 for size in values.shape)
    axes.pcolormesh(columns, rows, values, vmin=low, vmax=high, edgecolors="face", linewidth=0.1)
    axes.invert_yaxis()


def short(name: Any, most: int = 20) -> str:
    """Return the name on one line, with an ellipsis in the middle if it exceeds `most` letters."""
    text = one_line(str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most + most // 2 :]}"


def room_for(labels: list[str]) -> float:
    """Return the approximate width in inches of the longest of these tick labels."""
    return 0.2 + _INCHES_PER_LETTER * max((sum(map(_width, each)) for each in labels), default=0)


def _width(sign: str) -> float:
    """Return a character's approximate width, relative to an average letter's."""
    if sign in " ,.:;'()fijlrt":
        return 0.6
    return 1.4 if sign.isupper() or sign in "mw%&@<>" or not sign.isascii() else 1
