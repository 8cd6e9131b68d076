"""Where samples fall on a feature's grid, and the kernel that smooths them there.

Positions are counted in nodes, from the feature's minimum. The spacing is a fixed share of
the bandwidth, so one discrete kernel serves every feature.
"""

from typing import NamedTuple

import numpy as np

from selection.variation.bandwidth import Smoothing

NODES_PER_BANDWIDTH = 6
RADIUS = 23  # In nodes. The Gaussian has 0.01% of its mass further out.
GAP = 2 * RADIUS + 2  # Samples this far apart share no node, so a wider gap changes nothing.
WINDOW = 2048  # Longer grids have their gaps closed, and are worked through in pieces.


def _kernel() -> np.ndarray:
    # Linear binning itself adds a variance of 1/6, on average.
    variance = NODES_PER_BANDWIDTH**2 - 1 / 6
    weights = np.exp(-0.5 * np.arange(-RADIUS, RADIUS + 1) ** 2 / variance)
    return (weights / weights.sum()).astype(np.float32)


KERNEL = _kernel()


class Grids(NamedTuple):
    """Each feature's grid. A value's position is (value - origin) * scale. Each is [d]."""

    origin: np.ndarray
    scale: np.ndarray  # Infinite for point masses.
    span: np.ndarray  # The largest value's position.
    room_below: np.ndarray  # Nodes from the lower limit of integration to the smallest value.
    room_above: np.ndarray  # Nodes from the largest value to the upper limit.

    @property
    def is_wide(self) -> np.ndarray:
        """The features that need their gaps closed."""
        return self.span > WINDOW - GAP


def lay_out(smoothing: Smoothing) -> Grids:
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        scale = NODES_PER_BANDWIDTH / smoothing.bandwidth

        def room(distance: np.ndarray) -> np.ndarray:
            # No limit cuts a point mass.
            return np.where(np.isinf(scale), GAP, np.minimum(distance * scale, GAP))

        below = room(smoothing.low - smoothing.lower_limit)
        above = room(smoothing.upper_limit - smoothing.high)
        scale = np.where(smoothing.high > smoothing.low, scale, 0.0)
        return Grids(smoothing.low, scale, (smoothing.high - smoothing.low) * scale, below, above)


def close_gaps(values: np.ndarray, scale: float) -> np.ndarray:
    """The positions of one feature's values, with every empty stretch cut down to GAP."""
    order = np.argsort(values)
    steps = np.diff(values[order], prepend=values[order[0]])
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.where(steps > 0, np.minimum(steps * scale, GAP), 0.0)
    positions = np.empty_like(values)
    positions[order] = np.cumsum(steps)
    return positions
