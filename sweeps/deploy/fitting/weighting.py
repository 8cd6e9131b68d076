"""The rules that weight a blend's members, and decide whether adapting gave a reliable gain.

They take the [candidate, site] scores of `HeldOutPredictions.signed_site_scores`, in which higher
is better and NaN means undefined.
"""

import numpy as np

from selection.blending import softmax_weights
from selection.metrics import near_best_margin

MIN_ROWS_TO_ADAPT = 50
_HALF_WEIGHT_SITE_SIZE = 50
# An adapted model serves only one site, so a smaller gain than this is not worth adapting for.
_MIN_GAIN = 0.005


def site_weights(sizes: np.ndarray) -> np.ndarray:
    """Return a weight for each site. The weights are about equal, but lower for a small site."""
    return sizes / (sizes + _HALF_WEIGHT_SITE_SIZE)


def blend_weights(scores: np.ndarray, sizes: np.ndarray, without: int | None = None) -> np.ndarray:
    """Return weights that sum to 1, from the scores at every site except the one at `without`.

    A site must have no influence on the weights that it is scored with.
    """
    counts = np.isfinite(scores).all(0) & (np.arange(len(sizes)) != without)
    if not counts.any():
        return np.full(len(scores), 1 / len(scores))
    mean_scores = np.average(scores[:, counts], axis=1, weights=site_weights(sizes[counts]))
    weights = softmax_weights(mean_scores)
    return weights / weights.sum()


def index_of_reliable_gain(scores: np.ndarray, sizes: np.ndarray) -> int:
    """Return the candidate that most reliably beats the first one, or 0 if none does.

    Candidates are compared by their mean gain over the sites, minus its standard error.
    """
    counts = np.isfinite(scores).all(0) & (sizes >= MIN_ROWS_TO_ADAPT)
    if counts.sum() < 2:
        return 0
    gains = scores[:, counts] - scores[0, counts]
    lower_bounds = gains.mean(1) - gains.std(1, ddof=1) / np.sqrt(counts.sum())
    if lower_bounds.max() > near_best_margin(scores[0, counts].mean(), _MIN_GAIN):
        return int(lower_bounds.argmax())
    return 0
