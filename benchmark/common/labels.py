"""A label is a class or a number. A number has one output, and one "class", which is its name."""

import numpy as np

_BINS = 5
# A tree can be certain, and a logarithm must stay finite.
LEAST_PROBABILITY = 1e-6


def is_number(n_outputs: int) -> bool:
    return n_outputs == 1


def binned(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Quantile bins of `among`, for whatever needs classes."""
    edges = np.unique(np.quantile(among, np.arange(1, _BINS) / _BINS))
    return np.searchsorted(edges, values, "left" if edges[0] < np.max(among) else "right")


def standardised(truth: np.ndarray, rows: np.ndarray | slice) -> tuple[np.ndarray, list[float]]:
    """What a learner is to fit, and the mean and deviation in these rows that undo it.

    Classes stay as they are.
    """
    if truth.dtype.kind != "f":
        return truth, []
    mean, deviation = float(truth[rows].mean()), float(truth[rows].std()) or 1.0
    return ((truth - mean) / deviation).astype(np.float32), [mean, deviation]
