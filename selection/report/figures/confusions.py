"""Figures of a pick's errors: confusion matrices, or predicted against true values."""

from functools import partial

import numpy as np

from selection.report.figures.plates import (
    COLOURS,
    GREY,
    Axes,
    Panel,
    Plate,
    Scale,
    draw_cells,
    room_for,
    short,
)
from selection.report.mistakes import Mistakes

_MOST_CLASSES, _MOST_PANELS, _LEAST_WRITTEN, _MOST_POINTS = 12, 6, 5, 400


def confusion_plate(found: list[Mistakes], classes: list[str]) -> Plate | None:
    """Return a confusion matrix for each target, or None with no data or too many classes."""
    if not found or len(classes) > _MOST_CLASSES:
        return None
    names = [short(each, 12) for each in classes]
    room = room_for(names) + 0.25

    def draw(shares: np.ndarray, axes: Axes) -> None:
        draw_cells(axes, shares, 0, 100)
        for (row, column), share in np.ndenumerate(shares):
            if share >= _LEAST_WRITTEN:
                colour = "white" if share < 60 else "black"
                axes.text(column, row, f"{share:.0f}", c=colour, ha="center", va="center", size=7.5)
        axes.set_yticks(range(len(names)), names)
        axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 2))
        axes.tick_params(length=0)
        axes.set(xlabel="the pick's answer", ylabel="the true class")
        axes.xaxis.set_label_coords(0.5, (0.22 - room) / 1.9)
        axes.set_frame_on(False)

    panels = [
        Panel(short(each.place, 24), partial(draw, each.shares), 2.1 + room, 2.2 + room, room, room)
        for each in found[:_MOST_PANELS]
    ]
    caption = (
        "Each row is a true class, and each column the pick's answer, so the diagonal is right. "
        f"Shares under {_LEAST_WRITTEN}% have no number."
    )
    if len(found) > _MOST_PANELS:
        caption += f" The first {_MOST_PANELS} of {len(found)} targets are shown."
    scale = Scale("percent of the true class", 0, 100)
    return Plate("confusions", "Which class is taken for which", caption, panels, [], scale)


def truth_plate(found: list[Mistakes], name: str) -> Plate:
    """Return a scatter plot of predicted against true values for each target of a regression."""

    def draw(own: Mistakes, axes: Axes) -> None:
        rows = slice(None, None, len(own.samples.labels) // _MOST_POINTS + 1)
        truth, answers = own.samples.labels[rows], own.samples.logits[rows, 0]
        axes.plot(*[[truth.min(), truth.max()]] * 2, color=GREY, linestyle=":", linewidth=1)
        axes.plot(answers, truth, ".", color=COLOURS[0], markersize=3, alpha=0.6)
        axes.set(xlabel=f"predicted {short(name)}", ylabel=f"true {short(name)}")

    panels = [Panel(short(each.place, 24), partial(draw, each)) for each in found[:_MOST_PANELS]]
    caption = (
        f"Up to {_MOST_POINTS} samples of each target, for at most {_MOST_PANELS} targets. On the "
        "dotted line, the pick is exact."
    )
    return Plate("truth", "Predicted against true", caption, panels)
