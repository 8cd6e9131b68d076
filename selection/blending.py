"""The weights of a blend's members, from how they did on sites that they had not seen."""

import numpy as np

from selection.metrics import margin

_TEMPERATURE = 0.03
_LEAST_WEIGHT = 0.02  # A member under this share of the heaviest's weight is not worth running.


def weights_of(merits: np.ndarray) -> np.ndarray:
    """Not normalised. Three points less give 1/e of the weight."""
    if not np.isfinite(merits).any():
        return np.ones(len(merits))
    best = np.nanmax(merits)
    weights = np.exp((np.nan_to_num(merits, nan=-np.inf) - best) / margin(best, _TEMPERATURE))
    return np.where(weights >= _LEAST_WEIGHT, weights, 0)
