"""Helpers for the two types of label: classes and numbers.

A numeric label has one output, and one "class", which is the label's name.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_BINS = 5
# A tree can be certain, and a logarithm must stay finite.
LEAST_PROBABILITY = 1e-6
_SKEWED_LABEL = 1
_WHOLES = (1, 100)  # of proportions and of percentages
_NEAR_A_WHOLE, _PILED_UP, _FEWEST_IN_A_PILE = 0.95, 0.05, 5


def is_number(n_outputs: int) -> bool:
    """Return whether a model with this many outputs is a regressor."""
    return n_outputs == 1


def quantile_bins(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return each value's bin among the quantiles of `among`, for code that needs classes."""
    edges = np.unique(np.quantile(among, np.arange(1, _BINS) / _BINS))
    return np.searchsorted(edges, values, "left" if edges[0] < np.max(among) else "right")


def standardise_targets(
    truth: np.ndarray, rows: np.ndarray | slice
) -> tuple[np.ndarray, list[float]]:
    """Return the targets to fit, and the [mean, standard deviation] that undo their scaling.

    Both are computed on `rows`. Class labels are returned unchanged, with an empty list.
    """
    if truth.dtype.kind != "f":
        return truth, []
    scale = LabelScale.fit(truth[rows])
    return scale.transform(truth), [scale.mean, scale.deviation]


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
    for whole in _WHOLES:
        if least >= 0 and _NEAR_A_WHOLE * whole <= most <= whole:
            upper = whole
    many = max(_PILED_UP * len(truth), _FEWEST_IN_A_PILE)
    return [
        least if (truth == least).sum() >= many else float(lower),
        most if (truth == most).sum() >= many else float(upper),
    ]


def clip_probabilities(outputs: np.ndarray) -> np.ndarray:
    """Clip probabilities from below as a saved model does. Regression outputs are unchanged."""
    return outputs if is_number(outputs.shape[1]) else np.maximum(outputs, LEAST_PROBABILITY)


def constant_answer(truth: np.ndarray, n_outputs: int) -> np.ndarray:
    """Return the outputs of a model that reads no input: the classes' shares, or the median."""
    if is_number(n_outputs):
        return np.median(truth, keepdims=True)
    return np.bincount(truth, minlength=n_outputs) / len(truth)
