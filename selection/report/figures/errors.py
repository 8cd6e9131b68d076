"""Figures of a pick's errors: confusion matrices, or predicted against true values.

A *pick* is the candidate that a criterion chose for a target. Here `target` is that domain's full
name, or "validation" if the errors are those on the validation split.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmark.store.runs import Predictions
from selection.report.blocks import Axes, ColourBar, Figure, Panel
from selection.report.figures.style import (
    COLOURS,
    draw_cells,
    draw_diagonal,
    label_width,
    shorten,
)

_MAX_CLASSES = 12
_MAX_PANELS = 6
_MAX_POINTS = 400
_MIN_PERCENT_WRITTEN = 5  # A smaller entry of a matrix is coloured, but shows no number.


def confusion_figure(
    matrices: Sequence[tuple[str, np.ndarray]], classes: Sequence[str]
) -> Figure | None:
    """Return a figure of (target, confusion matrix) pairs, or None with too many classes.

    A matrix is [true class, predicted class], in percent of the true class.
    """
    if len(classes) > _MAX_CLASSES:
        return None
    names = [shorten(each, 12) for each in classes]
    margin = label_width(names) + 0.25

    def draw(shares: np.ndarray, axes: Axes) -> None:
        draw_cells(axes, shares, 0, 100)
        for (row, column), share in np.ndenumerate(shares):
            if share >= _MIN_PERCENT_WRITTEN:
                colour = "white" if share < 60 else "black"
                axes.text(column, row, f"{share:.0f}", c=colour, ha="center", va="center", size=7.5)
        axes.set_yticks(range(len(names)), names)
        axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 2 else 0)
        axes.tick_params(length=0)
        axes.set(xlabel="the predicted class", ylabel="the true class")
        axes.xaxis.set_label_coords(0.5, (0.22 - margin) / 1.9)
        axes.set_frame_on(False)

    panels = [
        # The numbers are the width, the height, and the left and bottom margins, in inches.
        Panel(
            shorten(target, 24), partial(draw, matrix), 2.1 + margin, 2.2 + margin, margin, margin
        )
        for target, matrix in matrices[:_MAX_PANELS]
    ]
    caption = (
        "Each row is a true class, and each column the predicted class, so the diagonal is right. "
        f"Shares under {_MIN_PERCENT_WRITTEN}% have no number."
    )
    if len(matrices) > _MAX_PANELS:
        caption += f" The first {_MAX_PANELS} of {len(matrices)} targets are shown."
    colour_bar = ColourBar("percent of the true class", 0, 100)
    return Figure("confusions", "Confusion matrices", caption, panels, [], colour_bar)


def predicted_against_true_figure(
    predictions: Sequence[tuple[str, Predictions]], label_name: str
) -> Figure:
    """Return a scatter plot for each (target, predictions) pair of a regression."""

    def draw(samples: Predictions, axes: Axes) -> None:
        stride = len(samples.labels) // _MAX_POINTS + 1
        truth = samples.labels[::stride]
        predicted = samples.logits[::stride, 0]  # In a regression, the one logit is the number.
        draw_diagonal(axes, truth.min(), truth.max())
        axes.plot(predicted, truth, ".", color=COLOURS[0], markersize=3, alpha=0.6)
        axes.set(xlabel=f"predicted {shorten(label_name)}", ylabel=f"true {shorten(label_name)}")

    panels = [
        Panel(shorten(target, 24), partial(draw, samples))
        for target, samples in predictions[:_MAX_PANELS]
    ]
    caption = (
        f"Up to {_MAX_POINTS} samples of each target, for at most {_MAX_PANELS} targets. On the "
        "dotted line, the prediction is exact."
    )
    return Figure("truth", "Predicted against true", caption, panels)
