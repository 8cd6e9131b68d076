"""How far a site's images lie from the labelled ones, among a network's features.

A deploy of images stores the mean features, and its cards warn of a site that is far from them.
"""

from typing import TypedDict

import numpy as np


class FeatureMeans(TypedDict):
    """The mean features of the training data. model.json stores these keys."""

    sites: list[list[float]]  # the mean features of each
    classes: list[list[float]]  # the mean features of each
    spread: float  # the samples' root mean square distance from their overall mean
    furthest: float  # the greatest `site_distance` of a held-out site; NaN if none is known


def summarise_features(features: np.ndarray, labels: np.ndarray, sites: np.ndarray) -> FeatureMeans:
    """Return the mean features of each site and of each class, and their overall spread."""

    def group_means(groups: np.ndarray) -> list[list[float]]:
        return [
            features[groups == group].mean(0, dtype=np.float64).round(4).tolist()
            for group in np.unique(groups)
        ]

    spread = float(np.sqrt(features.var(0, dtype=np.float64).sum())) or 1.0
    return {
        "sites": group_means(sites),
        "classes": group_means(labels),
        "spread": spread,
        "furthest": np.nan,
    }


def _distance_to_nearest(
    features: np.ndarray, centres: list[list[float]], spread: float
) -> np.ndarray:
    from scipy.spatial.distance import cdist

    return cdist(features, centres).min(1) / spread


def site_distance(means: FeatureMeans, features: np.ndarray) -> float:
    """Return the distance from the features' mean to the nearest labelled site's, in spreads."""
    mean = features.mean(0, dtype=np.float64, keepdims=True)
    return float(_distance_to_nearest(mean, means["sites"], means["spread"])[0])


def distances_from_classes(means: FeatureMeans, features: np.ndarray) -> np.ndarray:
    """Return each sample's distance from the nearest class's mean, in units of the spread."""
    return _distance_to_nearest(features, means["classes"], means["spread"])
