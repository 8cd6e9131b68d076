"""The two estimators: each is a rule for the bandwidths and the limits of integration."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

ESTIMATORS = ("per-feature", "paper")

_RULE_OF_THUMB = 1.06


class Moments(NamedTuple):
    """What the rules need to know of each feature, over the usable cells. Each is [d]."""

    low: np.ndarray
    high: np.ndarray
    within_std: np.ndarray  # Of the samples about their own cell's mean.
    padded_std: np.ndarray  # The mean over cells, each padded with zeros to the largest's size.


@dataclass(frozen=True)
class Smoothing:
    """A fitted estimator, with the range of the features that it is applied to."""

    bandwidth: np.ndarray
    low: np.ndarray
    high: np.ndarray
    lower_limit: float = -np.inf
    upper_limit: float = np.inf

    def widened(self, moments: Moments) -> "Smoothing":
        """The same bandwidths, on a range that also covers other samples."""
        return replace(
            self,
            low=np.minimum(self.low, moments.low),
            high=np.maximum(self.high, moments.high),
            lower_limit=min(self.lower_limit, moments.low.min()),
            upper_limit=max(self.upper_limit, moments.high.max()),
        )


def fit(estimator: str, moments: Moments, cell_sizes: np.ndarray) -> Smoothing:
    if estimator == "per-feature":
        bandwidth = _RULE_OF_THUMB * moments.within_std * np.median(cell_sizes) ** -0.2
        return Smoothing(bandwidth, moments.low, moments.high)

    shared = _RULE_OF_THUMB * moments.padded_std.mean() * cell_sizes.max() ** -0.2
    bandwidth = np.full(len(moments.low), shared)
    lower, upper = moments.low.min(), moments.high.max()
    if cell_sizes.min() < cell_sizes.max():  # The padding counts towards the limits.
        lower, upper = min(lower, 0.0), max(upper, 0.0)
    return Smoothing(bandwidth, moments.low, moments.high, lower, upper)
