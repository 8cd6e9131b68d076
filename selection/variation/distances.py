"""Distances other than total variation, and how users add their own. They use slower NumPy code.

A *node* is a point of the even grid on which a feature's density is computed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmark.common.errors import UserError, suggest
from selection.plugins import blame_errors_on, check_plugin_name

TOTAL_VARIATION = "tv"
Distance = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
_NODES_PER_BANDWIDTH = 4
_MAX_NODES = 2048
_REACH = 5  # how many bandwidths the kernel extends to each side
_MAX_MASSES_PER_CALL = 2**22


def _wasserstein(p: np.ndarray, q: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.abs(np.cumsum(p - q, axis=1)).sum(1) * (points[1] - points[0])


def _jensen_shannon(p: np.ndarray, q: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the square root of the divergence in bits, which is a metric from 0 to 1."""

    def entropy(masses: np.ndarray) -> np.ndarray:
        return -(masses * np.log2(masses + 1e-300)).sum(1)

    return np.sqrt(np.maximum(entropy((p + q) / 2) - (entropy(p) + entropy(q)) / 2, 0))


DISTANCES: dict[str, Distance] = {"wasserstein": _wasserstein, "jensen-shannon": _jensen_shannon}
_BUILT_IN = (TOTAL_VARIATION, *DISTANCES)


def register_distance(name: str) -> Callable[[Distance], Distance]:
    """Return a decorator that adds a distance.

    The function takes two arrays [pairs, points] of probabilities, and the evenly spaced points in
    units of the feature's standard deviation. It returns a distance for each pair.
    """
    check_plugin_name(name, _BUILT_IN, "distance")

    def add(distance: Distance) -> Distance:
        def checked_distance(p: np.ndarray, q: np.ndarray, points: np.ndarray) -> np.ndarray:
            # Any exception becomes a UserError that names the user's distance.
            with blame_errors_on(
                f"The distance '{name}'", "It must return a number for each pair."
            ):
                return np.asarray_chkfinite(distance(p, q, points), float).reshape(len(p))

        DISTANCES[name] = checked_distance
        return distance

    return add


def check_distance(name: str) -> None:
    if name not in (known := [TOTAL_VARIATION, *DISTANCES]):
        raise UserError(f"There is no distance '{name}'. {suggest(name, known)}")


def distances_of(
    name: str, values: np.ndarray, sizes: np.ndarray, bandwidth: float, pairs: np.ndarray
) -> Any:
    """Return the named distance between pairs of cells, for one feature.

    `values` holds the cells one after another, and `sizes` gives their lengths. `pairs` is
    [pairs, 2], of the cells' indices. `bandwidth` is the Gaussian kernel's standard deviation.
    """
    from scipy.ndimage import gaussian_filter1d

    if not (span := np.ptp(values)):
        return np.zeros(len(pairs))
    spacing = max(bandwidth / _NODES_PER_BANDWIDTH, span / _MAX_NODES)
    margin = int(_REACH * bandwidth / spacing) + 1
    n_nodes = int(span / spacing) + 2 * margin + 1
    node_below, share_above = np.divmod((values - values.min()) / spacing + margin, 1)
    flat_index = node_below.astype(int) + n_nodes * np.repeat(np.arange(len(sizes)), sizes)
    masses = sum(
        np.bincount(flat_index + x, y, n_nodes * len(sizes))
        for x, y in enumerate([1 - share_above, share_above])
    )
    masses = np.reshape(masses, (len(sizes), n_nodes)) / sizes[:, None]
    if (variance := (bandwidth / spacing) ** 2 - 1 / 6) > 0:  # Binning has added the rest.
        masses = gaussian_filter1d(masses, variance**0.5, mode="constant", truncate=_REACH)
    points = (spacing * (np.arange(n_nodes) - margin) + values.min() - values.mean()) / values.std()
    parts = np.array_split(pairs, len(pairs) * n_nodes // _MAX_MASSES_PER_CALL + 1)
    return np.concatenate(
        [DISTANCES[name](masses[x[:, 0]], masses[x[:, 1]], points) for x in parts]
    )
