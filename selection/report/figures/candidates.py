"""Every candidate's validation accuracy against its variation, with the criteria's picks."""

from collections import defaultdict
from functools import partial
from string import ascii_lowercase

import numpy as np

from benchmark.store.candidates import NO_TARGET
from selection.report.figures.plates import COLOURS, GREY, Axes, Panel, Plate, Scale, Style, short
from selection.report.summary import MeasuredRow, Summary

_MOST_PANELS = 12
_WINDOW = 15  # points of validation accuracy; a diverged run must not squash the rest


def candidate_plate(summary: Summary) -> Plate | None:
    """Where V is not known, as in a DomainBed sweep, target accuracy takes its axis."""
    has_variation = "v_mean" in summary.table.rows and summary.table.rows["v_mean"].notna().any()
    targets = [each for each in summary.pools if has_variation or each != NO_TARGET]
    if not targets:
        return None
    with_target = (each for each in targets if each != NO_TARGET)
    accuracies = {target: summary.judge.accuracies(summary.pools[target]) for target in with_target}
    behind = {target: values - np.fmax.reduce(values) for target, values in accuracies.items()}
    known = np.concatenate([[], *(values[np.isfinite(values)] for values in behind.values())])
    scale = None
    if has_variation and len(known):
        lowest = min(np.quantile(known, 0.1), -0.5)
        scale = Scale("target accuracy, in points from the pool's best", lowest, 0)
    rows = [row for row in summary.measured if any(cell.pick for cell in row.cells.values())]
    lettered = dict(zip(ascii_lowercase, rows, strict=False))

    def draw(target: str, axes: Axes) -> None:
        pool = summary.pools[target].sources
        x = pool["v_mean"].to_numpy(float) if has_variation else accuracies[target]
        y = 100 * pool["val_acc"].to_numpy(float)
        picks = _picks(summary, target, lettered)
        shown = y >= np.fmax.reduce(y) - _WINDOW
        shown[list(picks)] = True
        colours: Style = {"color": COLOURS[0]}
        if scale and target in behind:
            colours = {"c": behind[target][shown], "vmin": scale.low, "vmax": scale.high}
        size = np.clip(3000 / len(x), 3, 16)
        axes.scatter(x[shown], y[shown], size, lw=0, rasterized=len(x) > 300, **colours)
        _frame(axes, y[shown & np.isfinite(y)])
        _mark(axes, sorted((x[at], y[at], letters) for at, letters in picks.items()))
        axes.set_xlabel("mean variation V" if has_variation else "target accuracy (%)")
        axes.set_ylabel("validation accuracy (%)")

    panels = [
        Panel("No target" if each == NO_TARGET else f"Target {short(each)}", partial(draw, each))
        for each in targets[:_MOST_PANELS]
    ]
    caption = (
        "Each point is a candidate, and letters mark the criteria's picks from all seeds together. "
        f"Those over {_WINDOW} points under the best validation accuracy show only if picked."
    )
    if has_variation:
        caption += " Penalising variation moves the pick to the left."
    if len(targets) > _MOST_PANELS:
        caption += f" The first {_MOST_PANELS} of {len(targets)} targets are shown."
    legend: list[tuple[str, Style]] = [
        (f"{key}: {short(row.criterion.label, 24)}", {}) for key, row in lettered.items()
    ]
    return Plate("candidates", "The candidates and the picks", caption, panels, legend, scale)


def _picks(summary: Summary, target: str, lettered: dict[str, MeasuredRow]) -> dict[int, str]:
    """The letters at each position of the pool."""
    pool = summary.pools[target].sources
    runs, names = pool["run"].to_numpy(), pool["candidate"].to_numpy()
    letters: dict[int, str] = defaultdict(str)
    for letter, row in lettered.items():
        if pick := row.cells[target].pick:
            letters[int(((runs == pick.run) & (names == pick.candidate)).argmax())] += letter
    return letters


def _frame(axes: Axes, y: np.ndarray) -> None:
    """Leave a band at the top for the letters."""
    if len(y):
        low, best = y.min(), y.max()
        span = max(best - low, 1)
        bottom, top = axes.set_ylim(low - 0.06 * span, best + 0.3 * span)
        axes.locator_params("y", nbins=6)
        axes.set_yticks([at for at in axes.get_yticks() if bottom <= at <= min(top, 100)])


def _mark(axes: Axes, picks: list[tuple[float, float, str]]) -> None:
    """Picks crowd together, so their letters stand in a row above, joined to them by lines."""
    picks = [pick for pick in picks if np.isfinite(pick[:2]).all()]
    if not picks:
        return
    widths = np.array([len(letters) + 1.5 for *_, letters in picks])
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    places = left + (right - left) * (np.cumsum(widths) - widths / 2) / widths.sum()
    height = bottom + 0.92 * (top - bottom)
    path = []
    for (x, y, letters), place in zip(picks, places, strict=True):
        axes.text(place, height, letters, ha="center", va="bottom", fontsize=9)
        path += [(x, y), (place, height), (np.nan, np.nan)]
    axes.plot(*np.transpose(path), color=GREY, linewidth=0.6)
    axes.plot(*np.transpose(path[::3]), "o", color="black", fillstyle="none", ms=6, mew=0.9)
    axes.set_xlim(left, right)
