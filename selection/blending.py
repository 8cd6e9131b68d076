"""The weights of a blend's members, from their scores on held-out sites."""

import numpy as np

from selection.metrics import near_best_margin

_TEMPERATURE = 0.03  # In accuracy; for an error, it is a fraction of the best one.
_MIN_WEIGHT = 0.02  # A member below this fraction of the largest weight is not worth running.


def softmax_weights(scores: np.ndarray) -> np.ndarray:
    """Return unnormalised softmax weights, in which the best score has the weight 1.

    A score that is three points of accuracy lower gets 1/e. Very small weights become 0.

    Higher scores are better, so an error comes negated. `near_best_margin` then scales the
    temperature by the best error.
    """
    if not np.isfinite(scores).any():
        return np.ones(len(scores))
    best = np.nanmax(scores)
    weights = np.exp(
        (np.nan_to_num(scores, nan=-np.inf) - best) / near_best_margin(best, _TEMPERATURE)
    )
    return np.where(weights >= _MIN_WEIGHT, weights, 0)
