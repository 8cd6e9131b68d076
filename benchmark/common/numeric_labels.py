"""Scales, bounds and bins for labels that are numbers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_BINS = 5
_SKEWED_LABEL = 1
_FULL_SCALES = (1, 100)  # of proportions and of percentages
_NEAR_FULL_SCALE = 0.95
_SHARE_AT_A_BOUND, _FEWEST_AT_A_BOUND = 0.05, 5


def quantile_bins(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return each value's bin among the quantiles of `reference`, for code that needs classes."""
    edges = np.unique(np.quantile(reference, np.arange(1, _BINS) / _BINS))
    return np.searchsorted(edges, values, "left" if edges[0] < np.max(reference) else "right")


def skewness(values: np.ndarray) -> float:
    """Return the size of the third standardised moment, whatever its sign."""
    return abs(float(np.mean(((values - values.mean()) / (values.std() or 1)) ** 3)))


def asinh_scale(truth: np.ndarray) -> float:
    """Return the s for which asinh(y / s) is about the logarithm of nearly every label.

    Unlike the logarithm, that takes zero and either sign. It is 0 if the label is not skewed.
    """
    if skewness(truth) < _SKEWED_LABEL:
        return 0
    small = np.quantile(np.abs(truth[truth != 0]), 0.01)
    # Where labels reach zero, a smaller s would only widen the gap between zero and the rest.
    reaches_zero = truth.min() <= 0 <= truth.max()
    return float(f"{small if reaches_zero else small / 100:.1g}")


class LabelScale(NamedTuple):
    """The invertible transform from a numeric label to a target. Models store it as a list."""

    mean: float
    deviation: float
    logarithmic_from: float = 0  # If not 0, the label first goes through asinh(y / this).
    # The limits of that asinh, since an exponential would magnify any extrapolation.
    least: float = 0
    most: float = 0

    @classmethod
    def fit(cls, truth: np.ndarray, logarithmic_from: float = 0) -> "LabelScale":
        if not logarithmic_from:
            return cls(float(truth.mean()), float(truth.std()) or 1.0)
        logs = np.arcsinh(truth / logarithmic_from)
        limits = math.floor(logs.min() - 0.5), math.ceil(logs.max() + 0.5)
        return cls(float(logs.mean()), float(logs.std()) or 1.0, logarithmic_from, *limits)

    def transform(self, truth: np.ndarray) -> np.ndarray:
        if self.logarithmic_from:
            truth = np.arcsinh(truth / self.logarithmic_from)
        return ((truth - self.mean) / self.deviation).astype(np.float32)

    def inverse_transform(self, outputs: Any, exp: Callable[[Any], Any] = np.exp) -> Any:
        """Return a learner's float64 outputs in the label's unit. For tensors, give torch.exp."""
        values = self.mean + self.deviation * outputs
        if not self.logarithmic_from:
            return values
        values = values.clip(float(self.least), float(self.most))
        # onnxruntime has no sinh in float64.
        return self.logarithmic_from * (exp(values) - exp(-values)) / 2


def natural_bounds(truth: np.ndarray) -> list[float]:
    """Return the least and the greatest value that a numeric label can take, or infinities.

    Zero is a bound if no label crosses it. So is 1 or 100, if labels from 0 up come within 5% of it
    and none passes it. So is a least or greatest value that 5% of the labels share, as in a rating.
    """
    least, most = float(truth.min()), float(truth.max())
    lower, upper = (0 if least >= 0 else -math.inf), (0 if most <= 0 else math.inf)
    for full_scale in _FULL_SCALES:
        if least >= 0 and _NEAR_FULL_SCALE * full_scale <= most <= full_scale:
            upper = full_scale
    many = max(_SHARE_AT_A_BOUND * len(truth), _FEWEST_AT_A_BOUND)
    return [
        least if (truth == least).sum() >= many else float(lower),
        most if (truth == most).sum() >= many else float(upper),
    ]
