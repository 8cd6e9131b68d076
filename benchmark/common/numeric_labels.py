"""Scales, bounds and bins for labels that are numbers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Code that needs classes cuts a numeric label into this many bins of equal size.
_N_BINS = 5
# A label with at least this skewness may be fitted on a logarithmic scale.
_MIN_SKEWNESS = 1
# Proportions end at 1 and percentages at 100. Labels that come this near one are bounded by it.
_FULL_SCALES = (1, 100)
_NEAR_FULL_SCALE = 0.95
# The smallest or largest label is a bound if this share and this number of labels equal it.
_MIN_SHARE_AT_BOUND = 0.05
_MIN_COUNT_AT_BOUND = 5


def quantile_bins(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return each value's bin among the quantiles of `reference`, for code that needs classes."""
    edges = np.unique(np.quantile(reference, np.arange(1, _N_BINS) / _N_BINS))
    return np.searchsorted(edges, values, "left" if edges[0] < np.max(reference) else "right")


def skewness(values: np.ndarray) -> float:
    """Return the size of the third standardised moment, whatever its sign."""
    return abs(float(np.mean(((values - values.mean()) / (values.std() or 1)) ** 3)))


def asinh_scale(labels: np.ndarray) -> float:
    """Return the s for which asinh(y / s) is about the logarithm of nearly every label.

    Unlike the logarithm, that takes zero and either sign. It is 0 if the label is not skewed.
    """
    if skewness(labels) < _MIN_SKEWNESS:
        return 0
    small_magnitude = np.quantile(np.abs(labels[labels != 0]), 0.01)
    # Where labels reach zero, a smaller s would only widen the gap between zero and the rest.
    reaches_zero = labels.min() <= 0 <= labels.max()
    return float(f"{small_magnitude if reaches_zero else small_magnitude / 100:.1g}")


class LabelScale(NamedTuple):
    """An invertible transform that standardises a numeric label. Models store it as a list."""

    mean: float
    deviation: float  # Like the mean, this standard deviation is taken after any asinh.
    # If this is not 0, the label first goes through asinh(y / this), which is about linear below
    # it and logarithmic above.
    asinh_unit: float = 0
    # The limits of that asinh, since an exponential would magnify any extrapolation.
    minimum: float = 0
    maximum: float = 0

    @classmethod
    def fit(cls, labels: np.ndarray, asinh_unit: float = 0) -> "LabelScale":
        """Fit the scale to the labels. `asinh_unit` is 0, or what `asinh_scale` returns."""
        if not asinh_unit:
            return cls(float(labels.mean()), float(labels.std()) or 1.0)
        logs = np.arcsinh(labels / asinh_unit)
        limits = math.floor(logs.min() - 0.5), math.ceil(logs.max() + 0.5)
        return cls(float(logs.mean()), float(logs.std()) or 1.0, asinh_unit, *limits)

    def transform(self, labels: np.ndarray) -> np.ndarray:
        if self.asinh_unit:
            labels = np.arcsinh(labels / self.asinh_unit)
        return ((labels - self.mean) / self.deviation).astype(np.float32)

    def inverse_transform(self, outputs: Any, exp: Callable[[Any], Any] = np.exp) -> Any:
        """Return a learner's float64 outputs in the label's unit. For tensors, give torch.exp."""
        values = self.mean + self.deviation * outputs
        if not self.asinh_unit:
            return values
        values = values.clip(float(self.minimum), float(self.maximum))
        # onnxruntime has no sinh in float64.
        return self.asinh_unit * (exp(values) - exp(-values)) / 2


def natural_bounds(labels: np.ndarray) -> list[float]:
    """Return the least and the greatest value that a numeric label can take, or infinities.

    Zero is a bound if no label crosses it. So is 1 or 100, if labels from 0 up come within 5% of it
    and none passes it. So is a least or greatest value that 5% of the labels share, as in a rating.
    """
    minimum, maximum = float(labels.min()), float(labels.max())
    lower = 0 if minimum >= 0 else -math.inf
    upper = 0 if maximum <= 0 else math.inf
    for full_scale in _FULL_SCALES:
        if minimum >= 0 and _NEAR_FULL_SCALE * full_scale <= maximum <= full_scale:
            upper = full_scale
    min_count = max(_MIN_SHARE_AT_BOUND * len(labels), _MIN_COUNT_AT_BOUND)
    return [
        minimum if (labels == minimum).sum() >= min_count else float(lower),
        maximum if (labels == maximum).sum() >= min_count else float(upper),
    ]
