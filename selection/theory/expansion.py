"""Empirical expansion functions: curves s that lie over the informative features."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from benchmark.common.errors import UserError
from selection.theory.cloud import ROUNDING, FeatureCloud

_MOST_GROUPS = 40
_POINTS_PER_ARC = 32


@dataclass(frozen=True, eq=False)
class Expansion:
    """An increasing function on [0, 1] with s(x) ≥ x that is continuous at s(0) = 0.

    No such function covers a feature with V(E_avail) = 0 < V(E_all), so those are left out, and
    `check_learnability` names them.
    """

    x: np.ndarray  # The knots, from (0, 0).
    y: np.ndarray
    is_stepped: bool  # Else the knots are joined by lines.

    def __call__(self, variation: Any) -> np.ndarray:
        if not self.is_stepped:
            return np.maximum(np.interp(variation, self.x, self.y), variation)
        steps = np.searchsorted(self.x, variation, side="right") - 1
        return np.maximum(self.y[np.maximum(steps, 0)], variation)


def tight_expansion(cloud: FeatureCloud, delta: float = 0.0, quantile: float = 1.0) -> Expansion:
    """The lowest expansion function over the features with I ≥ δ.

    With a `quantile` under 1, it covers at least that share of them in each stretch of
    V(E_avail), and ignores those that expand most.
    """
    informative = cloud.informative(delta)
    return envelope(cloud.v_avail[informative], cloud.v_all[informative], quantile)


def smooth_expansion(cloud: FeatureCloud, delta: float = 0.0, quantile: float = 1.0) -> Expansion:
    """A smooth, concave expansion function that lies over the tight one and touches it."""
    return smoothed(tight_expansion(cloud, delta, quantile))


def envelope(
    x: np.ndarray, y: np.ndarray, quantile: float = 1.0, counts: np.ndarray | None = None
) -> Expansion:
    """`counts` says how many features each point stands for."""
    if not 0 < quantile <= 1:
        raise UserError(f"quantile must be over 0 and at most 1, not {quantile}.")
    order = np.flatnonzero(x > ROUNDING)
    order = order[np.argsort(x[order])]
    x, y = x[order], y[order]
    if quantile < 1 and len(x):
        kept = _ordinary(y / x, np.ones(len(x)) if counts is None else counts[order], quantile)
        x, y = x[kept], y[kept]
    x, y = np.append(0.0, x), np.maximum.accumulate(np.append(0.0, y))
    is_last_there = np.append(np.diff(x) > 0, True)
    x, y = x[is_last_there], y[is_last_there]
    rises = np.append(True, np.diff(y) > 0)
    return Expansion(x[rises], y[rises], is_stepped=True)


def _ordinary(ratios: np.ndarray, counts: np.ndarray, quantile: float) -> np.ndarray:
    """Which points are at or under the quantile of their group of neighbours."""
    before = np.cumsum(counts) - counts
    # A group must be large enough to lose a few points.
    n_groups = int(np.clip(counts.sum() * (1 - quantile) / 3, 1, _MOST_GROUPS))
    group_of = (before * n_groups // counts.sum()).astype(int)
    kept = np.empty(len(ratios), bool)
    for members in np.split(np.arange(len(ratios)), np.flatnonzero(np.diff(group_of)) + 1):
        ranked = members[np.argsort(ratios[members])]
        covered = np.cumsum(counts[ranked])
        limit = ratios[ranked[np.searchsorted(covered, quantile * covered[-1])]]
        kept[members] = ratios[members] <= limit
    return kept


def smoothed(tight: Expansion) -> Expansion:
    """Parabolic arcs through the corners of the concave hull, which share their tangents."""
    corners = _upper_hull([*zip(tight.x.tolist(), tight.y.tolist(), strict=True), (1.0, 1.0)])
    if len(corners) == 2:
        return Expansion(corners[:, 0], corners[:, 1], is_stepped=False)
    runs, rises = np.diff(corners, axis=0).T
    chords = rises / runs
    # A harmonic mean is 0 where the hull goes flat, so the curve never passes 1.
    inner = 2 * chords[:-1] * chords[1:] / (chords[:-1] + chords[1:])
    slopes = [2 * chords[0] - inner[0], *inner, max(2 * chords[-1] - inner[-1], 0.0)]
    t = np.linspace(0, 1, _POINTS_PER_ARC + 1)[1:, None]
    arcs = [corners[:1]]
    for (start, end), chord, (steep, flat) in zip(
        pairwise(corners), chords, pairwise(slopes), strict=True
    ):
        share = np.clip((chord - flat) / (steep - flat), 0, 1) if steep > flat else 0.5
        tangents_meet = start + share * (end[0] - start[0]) * np.array([1, steep])
        arcs.append((1 - t) ** 2 * start + 2 * t * (1 - t) * tangents_meet + t**2 * end)
    x, y = np.maximum.accumulate(np.concatenate(arcs).clip(0, 1), axis=0).T
    return Expansion(x, y, is_stepped=False)


def _upper_hull(points: list[tuple[float, float]]) -> np.ndarray:
    """Of points in increasing order."""
    hull: list[tuple[float, float]] = []
    for x, y in points:
        while len(hull) >= 2:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (x - x0) > (y - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append((x, y))
    return np.array(hull)
