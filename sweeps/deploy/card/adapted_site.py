"""A summary of the site that a model is adapted to, which tells that site from others.

Its test is Cramér and von Mises's: the mean squared gap between two distribution functions.

A *vector* describes one sample: an image's features, or a table row's values. Each of its positions
is a feature here. A *cut* is a value at which the two distribution functions are compared.
"""

from typing import TypedDict

import numpy as np

_MAX_FEATURES = 64
_N_CUTS = 7
# Two samples of one site differ by over six times the expected gap about once in 400 tries.
_NOISE_FACTOR = 6
# A shift of a third of a deviation in every feature gives this gap, and costs little.
_HARMLESS_GAP = 0.1**2


class FeatureSummary(TypedDict):
    """The distribution of one feature at the site. model.json stores these keys."""

    place: int  # the feature's position in a vector
    weight: float  # how much the feature counts in recognising the site
    size: int  # the number of known values
    cuts: list[float]  # Each is the mean of a seventh of the values, and so no single row's.
    shares: list[float]  # of the values that are at or under each cut


def summarise_site(vectors: np.ndarray, weights: np.ndarray) -> list[FeatureSummary]:
    """Return the distributions of the features that have the greatest weights.

    `vectors` is [samples, features], and `weights` has one entry for each feature.
    """
    summary: list[FeatureSummary] = []
    for place in np.argsort(-weights, kind="stable")[:_MAX_FEATURES].tolist():
        values = _sorted_without_nan(vectors[:, place])
        if weights[place] > 0 and len(values) >= 5 * _N_CUTS:
            cuts = [float(part.mean()) for part in np.array_split(values, _N_CUTS)]
            summary.append(
                {
                    "place": place,
                    "weight": float(weights[place]),
                    "size": len(values),
                    "cuts": cuts,
                    "shares": _shares_up_to(values, cuts).tolist(),
                }
            )
    return summary


def is_another_site(summary: list[FeatureSummary], vectors: np.ndarray) -> bool:
    """Return whether these vectors differ from the summarised site's by more than chance."""
    excess = 0.0
    for feature in summary:
        values = _sorted_without_nan(vectors[:, feature["place"]])
        if len(values):
            shares = np.array(feature["shares"])
            gap = np.square(_shares_up_to(values, feature["cuts"]) - shares).mean()
            expected_gap = (shares * (1 - shares)).mean() * (1 / len(values) + 1 / feature["size"])
            excess += feature["weight"] * (gap - _NOISE_FACTOR * expected_gap - _HARMLESS_GAP)
    return bool(excess > 0)


def _sorted_without_nan(values: np.ndarray) -> np.ndarray:
    return np.sort(values[~np.isnan(values)]).astype(np.float64)


def _shares_up_to(sorted_values: np.ndarray, cuts: list[float]) -> np.ndarray:
    return np.searchsorted(sorted_values, cuts, "right") / len(sorted_values)
