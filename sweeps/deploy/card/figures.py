"""The figures on the HTML form of a model's card.

A card's `record` holds the summaries that the model stores of its training, and its `scorer` is its
metric.
"""

import numpy as np

from selection.report.blocks import Axes, Figure, Panel, Style
from selection.report.figures.style import COLOURS, GREY, RED, draw_diagonal, label_width, shorten
from sweeps.deploy.calibrators.base import DEFAULT_COVERAGE
from sweeps.deploy.calibrators.numbers import NumberCalibrator
from sweeps.deploy.card.assessment import Assessment

_MAX_SITES = 15
_MAX_LABELLED_COLUMNS = 6
# These have a legend's text and a style for each score that the record keeps of a held-out site.
# "guess" is the score of always predicting the majority class or the median.
_MARKS: dict[str, tuple[str, Style]] = {
    "score": ("This model", {"marker": "o", "color": COLOURS[0], "linestyle": ""}),
    "linear": ("Linear model", {"marker": "x", "color": COLOURS[1], "linestyle": ""}),
    "guess": ("Baseline", {"marker": "|", "color": GREY, "linestyle": "", "markersize": 11}),
}


def card_figures(card: Assessment) -> list[Figure]:
    if "sites" not in card.record:
        return []
    figures = [_site_figure(card)]
    if card.calibrator.label_type.has_classes:
        figures.append(_reliability_figure(card))
    else:
        figures.append(_predicted_against_true_figure(card))
    if column_figure := _column_figure(card):
        figures.append(column_figure)
    return figures


def _site_figure(card: Assessment) -> Figure:
    """Return a figure of the estimate above each held-out site's score."""
    scale = card.scorer.scale
    unit = ", %" if scale > 1 else ""
    sites = sorted(card.record["sites"], key=lambda x: card.scorer.sign * x["score"])[:_MAX_SITES]
    names = ["Estimate", *(shorten(each["name"]) for each in sites)]

    def draw(axes: Axes) -> None:
        for key, (_, style) in _MARKS.items():
            axes.plot([scale * dict(x)[key] for x in sites], range(1, len(names)), **style)  # type: ignore[operator]
        axes.plot([scale * card.low, scale * card.high], [0, 0], color=RED, linewidth=2.5)
        axes.plot(scale * card.estimate, 0, "D", color=RED)
        axes.set_yticks(range(len(names)), names)
        axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=card.scorer.label + unit)

    left_margin = label_width(names)
    panel = Panel("", draw, 3.4 + left_margin, 1 + 0.24 * len(names), left_margin)
    caption = "The estimate with its interval, and below it the held-out data, the worst first."
    return Figure("sites", "How good is it?", caption, [panel], list(_MARKS.values()))


def _reliability_figure(card: Assessment) -> Figure:
    """Return a reliability diagram of the held-out predictions."""
    # "bands" has the mean confidence and the accuracy in each bin of confidence.
    confidence, accuracy = 100 * np.array(card.calibrator.parameters["bands"]).T

    def draw(axes: Axes) -> None:
        draw_diagonal(axes, min(*confidence, *accuracy, 90), 100)
        axes.plot(confidence, accuracy, "o-", color=COLOURS[0])
        axes.set(xlabel="the model's probability, %", ylabel="correct predictions, %")

    caption = "Held-out predictions, in groups by confidence. On the dotted line, it is exact."
    return Figure("calibration", "Do its probabilities hold?", caption, [Panel("", draw, 3.2)])


def _predicted_against_true_figure(card: Assessment) -> Figure:
    """Return a figure of held-out true values against predicted ones."""
    # "centres" has the mean prediction in each bin of predictions.
    centres = np.array(card.calibrator.parameters["centres"])
    assert isinstance(card.calibrator, NumberCalibrator)
    shares = ((1 - DEFAULT_COVERAGE) / 2, 0.5, (1 + DEFAULT_COVERAGE) / 2)
    low, medians, high = (card.calibrator.quantile(centres, share) for share in shares)

    def draw(axes: Axes) -> None:
        draw_diagonal(axes, min(low), max(high))
        axes.vlines(centres, low, high, color=COLOURS[4])
        axes.plot(centres, medians, "o", color=COLOURS[0])
        name = shorten(card.calibrator.label_type.names[0])
        axes.set(xlabel=f"predicted {name}", ylabel=f"true {name}")

    caption = (
        "Held-out samples, in groups by their prediction: the median true value, and the range "
        f"that holds {DEFAULT_COVERAGE:.0%} of them."
    )
    return Figure("truth", "Predicted against true", caption, [Panel("", draw, 3.2)])


def _column_figure(card: Assessment) -> Figure | None:
    """Return a figure of each column's informativeness against its variation."""
    measured = (each for each in card.record.get("columns", []) if "variation" in each)
    # "leaning" is the stored key for a column's permutation importance.
    columns = sorted(measured, key=lambda each: -each["leaning"])
    if not columns:
        return None

    def draw(axes: Axes) -> None:
        points = np.array([(each["variation"], each["informativeness"]) for each in columns])
        sizes = [8 + 500 * each["leaning"] for each in columns]
        axes.scatter(points[:, 0], points[:, 1], sizes, color=COLOURS[0], alpha=0.45, linewidths=0)
        top = 1.2 * max(points[:, 1].max(), 0.2)
        axes.set(xlim=(0, 1.05), ylim=(-0.02, top))
        axes.set(xlabel="V: reveals the site", ylabel="I: reveals the label")
        labelled_points: list[np.ndarray] = []
        for column, point in zip(columns[:_MAX_LABELLED_COLUMNS], points, strict=False):
            if all((np.abs(point - other) > (0.25, top / 16)).any() for other in labelled_points):
                axes.annotate(
                    shorten(column["name"], 14),
                    point,
                    (0, 5),
                    textcoords="offset points",
                    ha="center",
                    size=7.5,
                )
                labelled_points.append(point)

    caption = (
        "Each circle is a column, and its size is the column's importance. The top left is safest."
    )
    return Figure("columns", "What do the columns reveal?", caption, [Panel("", draw, 3.6)])
