"""How a blend weighs its members, and whether adapting gave a sure gain.

Scores here are [member, site], with more being better. NaN is undefined.
"""

import numpy as np

from selection.blending import softmax_weights
from selection.metrics import near_best_margin

_HALF_TRUSTED_SIZE = 50
FEWEST_TO_ADAPT = 50
_LEAST_GAIN = 0.005  # An adapted model serves one site alone, which must be worth something.


def site_weights(sizes: np.ndarray) -> np.ndarray:
    """Return a weight for each site. They are about equal, but less for a small site."""
    return sizes / (sizes + _HALF_TRUSTED_SIZE)


def blend_weights(scores: np.ndarray, sizes: np.ndarray, without: int | None = None) -> np.ndarray:
    """Return weights that sum to 1, from the scores at every site but `without`.

    A site must take no part in the weights that it is scored with.
    """
    counted = np.isfinite(scores).all(0) & (np.arange(len(sizes)) != without)
    if not counted.any():
        return np.full(len(scores), 1 / len(scores))
    weights = softmax_weights(np.average(scores[:, counted], 1, site_weights(sizes[counted])))
    return weights / weights.sum()


def index_of_surest_gain(scores: np.ndarray, sizes: np.ndarray) -> int:
    """Return the row whose gain on the first row, less a standard error, is greatest, or else 0."""
    counted = np.isfinite(scores).all(0) & (sizes >= FEWEST_TO_ADAPT)
    if counted.sum() < 2:
        return 0
    gains = scores[:, counted] - scores[0, counted]
    sure = gains.mean(1) - gains.std(1, ddof=1) / np.sqrt(counted.sum())
    return (
        int(sure.argmax())
        if sure.max() > near_best_margin(scores[0, counted].mean(), _LEAST_GAIN)
        else 0
    )
