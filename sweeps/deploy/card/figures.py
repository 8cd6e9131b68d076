"""A model card's figures."""

import numpy as np

from selection.report.figures.plates import (
    COLOURS,
    GREY,
    RED,
    Axes,
    Panel,
    Plate,
    Style,
    room_for,
    short,
)
from sweeps.deploy.card.calibrators import USUAL_LEVEL, NumberCalibrator
from sweeps.deploy.card.verdict import Assessment

_MOST_SITES, _MOST_NAMED = 15, 6
_MARKS: dict[str, tuple[str, Style]] = {
    "score": ("This model", {"marker": "o", "color": COLOURS[0], "linestyle": ""}),
    "linear": ("Linear model", {"marker": "x", "color": COLOURS[1], "linestyle": ""}),
    "guess": ("Guessing", {"marker": "|", "color": GREY, "linestyle": "", "markersize": 11}),
}


def card_plates(card: Assessment) -> list[Plate]:
    if "sites" not in card.record:
        return []
    trust = _against_truth if isinstance(card.kind, NumberCalibrator) else _confidence
    return list(filter(None, [_sites(card), trust(card), _columns(card)]))


def _sites(card: Assessment) -> Plate:
    """Return a figure of the estimate above each held-out site's score."""
    scale = card.measure.scale
    sites = sorted(card.record["sites"], key=lambda x: card.measure.sign * x["score"])[:_MOST_SITES]
    names = ["Estimate", *(short(each["name"]) for each in sites)]

    def draw(axes: Axes) -> None:
        for key, (_, style) in _MARKS.items():
            axes.plot([scale * dict(x)[key] for x in sites], range(1, len(names)), **style)  # type: ignore[operator]
        axes.plot([scale * card.low, scale * card.high], [0, 0], color=RED, linewidth=2.5)
        axes.plot(scale * card.estimate, 0, "D", color=RED)
        axes.set_yticks(range(len(names)), names)
        axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=card.measure.label + ", %" * (scale > 1))

    room = room_for(names)
    panel = Panel("", draw, 3.4 + room, 1 + 0.24 * len(names), room)
    caption = "The estimate with its interval, and below it the held-out data, the worst first."
    return Plate("sites", "How good is it?", caption, [panel], list(_MARKS.values()))


def _diagonal(low: float, high: float, axes: Axes) -> None:
    axes.plot([low, high], [low, high], color=GREY, linestyle=":", linewidth=1)


def _confidence(card: Assessment) -> Plate:
    """Return a reliability diagram of the held-out answers."""
    said, right = 100 * np.array(card.kind.about["bands"]).T

    def draw(axes: Axes) -> None:
        _diagonal(min(*said, *right, 90), 100, axes)
        axes.plot(said, right, "o-", color=COLOURS[0])
        axes.set(xlabel="the model's probability, %", ylabel="answers that were right, %")

    caption = "Held-out answers, in groups by confidence. On the dotted line, it is exact."
    return Plate("calibration", "Do its probabilities hold?", caption, [Panel("", draw, 3.2)])


def _against_truth(card: Assessment) -> Plate:
    """Return a figure of held-out true values against predicted ones."""
    centres = np.array(card.kind.about["centres"])
    assert isinstance(card.kind, NumberCalibrator)
    shares = ((1 - USUAL_LEVEL) / 2, 0.5, (1 + USUAL_LEVEL) / 2)
    low, medians, high = (card.kind.quantile(centres, share) for share in shares)

    def draw(axes: Axes) -> None:
        _diagonal(min(low), max(high), axes)
        axes.vlines(centres, low, high, color=COLOURS[4])
        axes.plot(centres, medians, "o", color=COLOURS[0])
        name = short(card.kind.label_type.names[0])
        axes.set(xlabel=f"predicted {name}", ylabel=f"true {name}")

    caption = (
        "Held-out samples, in groups by their prediction: the median true value, and the range "
        f"that holds {USUAL_LEVEL:.0%} of them."
    )
    return Plate("truth", "Predicted against true", caption, [Panel("", draw, 3.2)])


def _columns(card: Assessment) -> Plate | None:
    """Return a figure of each column's informativeness against its variation."""
    measured = (each for each in card.record.get("columns", []) if "variation" in each)
    if not (columns := sorted(measured, key=lambda each: -each["leaning"])):
        return None

    def draw(axes: Axes) -> None:
        points = np.array([(each["variation"], each["informativeness"]) for each in columns])
        sizes = [8 + 500 * each["leaning"] for each in columns]
        axes.scatter(points[:, 0], points[:, 1], sizes, color=COLOURS[0], alpha=0.45, linewidths=0)
        axes.set(xlim=(0, 1.05), ylim=(-0.02, top := 1.2 * max(points[:, 1].max(), 0.2)))
        axes.set(xlabel="V: tells the site", ylabel="I: tells the label")
        named: list[np.ndarray] = []
        for column, point in zip(columns[:_MOST_NAMED], points, strict=False):
            if all((np.abs(point - other) > (0.25, top / 16)).any() for other in named):
                axes.annotate(
                    short(column["name"], 14),
                    point,
                    (0, 5),
                    textcoords="offset points",
                    ha="center",
                    size=7.5,
                )
                named.append(point)

    caption = (
        "Each circle is a column, larger the more the model leans on it. The top left is safest."
    )
    return Plate("columns", "What do the columns tell?", caption, [Panel("", draw, 3.6)])
