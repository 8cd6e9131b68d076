"""The two estimators' bandwidths and limits, and the grid on which a feature is smoothed.

Positions are counted in nodes, from the feature's minimum. The spacing is a fixed share of
the bandwidth, so one discrete kernel serves every feature.

A *node* is a point of the grid. The *limits* bound the integral of a distance between densities.
A *point mass* is a feature whose bandwidth is 0, so that it is not smoothed.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

# "per-feature" gives each feature its own bandwidth, and has no limits. "paper" follows the code of
# Ye et al. (2021): all features share one bandwidth, and the limits are their extreme values.
ESTIMATORS = ("per-feature", "paper")

_SILVERMAN_FACTOR = 1.06  # in Silverman's rule of thumb: bandwidth = 1.06 σ n^(-1/5)
NODES_PER_BANDWIDTH = 6
RADIUS = (
    23  # This is the kernel's half-width in nodes. The Gaussian has 0.01% of its mass further out.
)
GAP = 2 * RADIUS + 2  # Samples this far apart share no node, so a wider gap changes nothing.
# So many nodes are smoothed at once. Longer grids have their gaps closed, and are done in pieces.
WINDOW = 2048


class Moments(NamedTuple):
    """Each feature's range and spread over the cells that are large enough, as [features]."""

    low: np.ndarray
    high: np.ndarray
    within_std: np.ndarray  # the samples' deviation about their own cell's mean
    # The mean of the cells' deviations, once each is padded with zeros to the largest's size.
    padded_std: np.ndarray


@dataclass(frozen=True)
class Smoothing:
    """A fitted estimator, with the range of the features that it is applied to."""

    bandwidth: np.ndarray
    low: np.ndarray  # each feature's minimum
    high: np.ndarray  # each feature's maximum
    # All features share these limits of integration.
    lower_limit: float = -np.inf
    upper_limit: float = np.inf

    def widen(self, moments: Moments) -> "Smoothing":
        """Return the same bandwidths, on a range that also covers other samples."""
        return replace(
            self,
            low=np.minimum(self.low, moments.low),
            high=np.maximum(self.high, moments.high),
            lower_limit=min(self.lower_limit, moments.low.min()),
            upper_limit=max(self.upper_limit, moments.high.max()),
        )


def fit_smoothing(estimator: str, moments: Moments, cell_sizes: np.ndarray) -> Smoothing:
    """Choose the bandwidths and the limits of integration by the named estimator's rule."""
    if estimator == "per-feature":
        bandwidth = _SILVERMAN_FACTOR * moments.within_std * np.median(cell_sizes) ** -0.2
        return Smoothing(bandwidth, moments.low, moments.high)

    shared = _SILVERMAN_FACTOR * moments.padded_std.mean() * cell_sizes.max() ** -0.2
    bandwidth = np.full(len(moments.low), shared)
    lower, upper = moments.low.min(), moments.high.max()
    if cell_sizes.min() < cell_sizes.max():  # The padding counts towards the limits.
        lower, upper = min(lower, 0.0), max(upper, 0.0)
    return Smoothing(bandwidth, moments.low, moments.high, lower, upper)


def _kernel() -> np.ndarray:
    """Return the discrete Gaussian kernel that smooths the binned samples."""
    # Linear binning itself adds a variance of 1/6, on average.
    variance = NODES_PER_BANDWIDTH**2 - 1 / 6
    weights = np.exp(-0.5 * np.arange(-RADIUS, RADIUS + 1) ** 2 / variance)
    return (weights / weights.sum()).astype(np.float32)


KERNEL = _kernel()


class DensityGrids(NamedTuple):
    """Each feature's grid, as arrays [features]. A value's position is (value - origin) * scale."""

    origin: np.ndarray
    scale: np.ndarray  # Nodes per unit of the feature. It is infinite for point masses.
    span: np.ndarray  # The largest value's position.
    room_below: np.ndarray  # Nodes from the lower limit of integration to the smallest value.
    room_above: np.ndarray  # Nodes from the largest value to the upper limit.

    @property
    def is_wide(self) -> np.ndarray:
        """A mask of the features whose grids are so long that their gaps must be closed."""
        return self.span > WINDOW - GAP


def build_grids(smoothing: Smoothing) -> DensityGrids:
    """Return each feature's grid for these bandwidths and limits."""
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        scale = NODES_PER_BANDWIDTH / smoothing.bandwidth

        def room(distance: np.ndarray) -> np.ndarray:
            """Convert a distance to a limit into nodes. More than GAP make no difference."""
            # No limit cuts a point mass.
            return np.where(np.isinf(scale), GAP, np.minimum(distance * scale, GAP))

        below = room(smoothing.low - smoothing.lower_limit)
        above = room(smoothing.upper_limit - smoothing.high)
        scale = np.where(smoothing.high > smoothing.low, scale, 0.0)
        return DensityGrids(
            smoothing.low, scale, (smoothing.high - smoothing.low) * scale, below, above
        )


def close_gaps(values: np.ndarray, scale: float) -> np.ndarray:
    """Return the positions of one feature's values, with every empty stretch cut down to GAP."""
    order = np.argsort(values)
    steps = np.diff(values[order], prepend=values[order[0]])
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.where(steps > 0, np.minimum(steps * scale, GAP), 0.0)
    positions = np.empty_like(values)
    positions[order] = np.cumsum(steps)
    return positions
