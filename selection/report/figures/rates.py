"""Measured gaps against the theory's rates."""

from functools import partial

import pandas as pd

from selection.report.figures.plates import COLOURS, GREY, RED, Axes, Panel, Plate, Style
from selection.theory.experiment import Experiment

_MEASURED: Style = {"color": COLOURS[0], "marker": "o", "linestyle": "none", "markersize": 5}
_EXACT: Style = {"color": RED}
_BOUND: Style = {"color": GREY, "linestyle": "--"}


def rates_plate(gaps: pd.DataFrame, alpha: float) -> Plate:
    def draw(column: str, label: str, axes: Axes) -> None:
        axes.plot(gaps[column], gaps["err"], alpha=0.7, clip_on=False, **_MEASURED)
        axes.set(xlabel=label, ylabel="measured gap err(f)", xlim=(0, 1), xticks=[0, 0.5, 1])
        axes.set_ylim(0, 1.1 * gaps["err"].max() or 1)

    panels = [
        Panel("Linear top classifier", partial(draw, "linear_rate", "rate s(V^sup)")),
        Panel(f"Any classifier, α = {alpha:g}", partial(draw, "general_rate", "rate")),
    ]
    caption = "One point for each candidate. The bounds have no constants: rates, not guarantees."
    return Plate("rates", "Gaps and rates", caption, panels)


def gaussian_plate(experiment: Experiment) -> Plate:
    rows = experiment.rows

    def expansion(axes: Axes) -> None:
        axes.plot([0, *rows["v_avail_exact"]], [0, *rows["v_all_exact"]], **_EXACT)
        axes.plot(rows["v_avail"], rows["v_all"], **_MEASURED)
        axes.set(xlabel="V on the sources", ylabel="V on all domains")

    def gap(axes: Axes) -> None:
        exact = pd.Series([0, *rows["v_all_exact"]])
        axes.plot(exact, [0, *rows["err_exact"]], **_EXACT)
        axes.plot(exact, experiment.lower_bound * exact, **_BOUND)
        axes.plot(rows["s"], rows["err"], **_MEASURED)
        axes.set(xlabel="s(V)", ylabel="gap err(f)")

    return Plate(
        "gaussian",
        "The Gaussian problem",
        "One point for each ε.",
        [Panel("The expansion function", expansion), Panel("The lower bound", gap)],
        [("measured", _MEASURED), ("closed form", _EXACT), ("lower bound", _BOUND)],
    )
