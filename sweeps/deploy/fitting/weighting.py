"""The rules that weight a blend's members, and decide whether adapting gave a reliable gain.

They take the [candidate, site] scores of `HeldOutPredictions.signed_site_scores`, in which higher
is better and NaN means undefined. `sizes` holds each site's number of rows.
"""

import numpy as np

from selection.blending import softmax_weights
from selection.metrics import near_best_margin

# No model is adapted to a site with fewer rows than this.
MIN_ROWS_TO_ADAPT = 50
# A site with this many rows weighs half as much as a very large one.
_HALF_WEIGHT_SITE_SIZE = 50
# An adapted model serves only one site, so a smaller gain than this is not worth adapting for.
_MIN_GAIN = 0.005


def site_weights(sizes: np.ndarray) -> np.ndarray:
    """Return a weight for each site. The weights are about equal, but lower for a small site."""
    return sizes / (sizes + _HALF_WEIGHT_SITE_SIZE)


def blend_weights(scores: np.ndarray, sizes: np.ndarray, without: int | None = None) -> np.ndarray:
    """Return weights that sum to 1, from the scores at every site except the one at `without`.

    There is one for each candidate. A site must have no influence on the weights that it is scored
    with.
    """
    is_used_site = np.isfinite(scores).all(0) & (np.arange(len(sizes)) != without)
    if not is_used_site.any():
        return np.full(len(scores), 1 / len(scores))
    mean_scores = np.average(
        scores[:, is_used_site], axis=1, weights=site_weights(sizes[is_used_site])
    )
    weights = softmax_weights(mean_scores)
    return weights / weights.sum()


def index_of_reliable_gain(scores: np.ndarray, sizes: np.ndarray) -> int:
    """Return the candidate that most reliably beats the first one, or 0 if none does.

    Candidates are compared by their mean gain over the sites, minus its standard error. Here
    each is a way to adapt the model.
    """
    is_used_site = np.isfinite(scores).all(0) & (sizes >= MIN_ROWS_TO_ADAPT)
    if is_used_site.sum() < 2:
        return 0
    gains = scores[:, is_used_site] - scores[0, is_used_site]
    lower_bounds = gains.mean(1) - gains.std(1, ddof=1) / np.sqrt(is_used_site.sum())
    # The margin is `_MIN_GAIN` itself, or that share of the score if it is a negated error.
    if lower_bounds.max() > near_best_margin(scores[0, is_used_site].mean(), _MIN_GAIN):
        return int(lower_bounds.argmax())
    return 0
