"""What a target's inputs tell without its labels: a better head, and an estimate of accuracy.

No function here is given a target's labels. docs/ensembles.md has the reasons for the constants.
"""

import numpy as np

from benchmark.common.labels import LEAST_PROBABILITY
from selection.metrics import softmax

# Raise this when the rule changes; stored snapshots are then adapted again.
ADAPTATION_VERSION = 1
MIN_INPUTS_PER_CLASS = 10
# The share that a member's own logits keep in its adapted ones.
OWN_SHARE = 0.5
_ROUNDS = 4
_DIRECTION_SCALE, _DISTANCE_SCALE = 15, 10
_TINY = 1e-12
_CLUSTER_ROUNDS, _CLUSTER_SHARE = 6, 0.5
_LEAST_SHRINKAGE, _WIDEST_COVARIANCE = 0.3, 2048


def why_too_few(n_inputs: int, n_classes: int) -> str:
    """Empty where there are enough to adapt to."""
    if n_inputs >= MIN_INPUTS_PER_CLASS * n_classes:
        return ""
    return (
        f"{n_inputs:,} inputs are fewer than {MIN_INPUTS_PER_CLASS} for each of {n_classes} classes"
    )


def _unit(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _TINY)


def adapted_head(features: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight and bias that `adapted_logits` takes, fitted to one model's view of a target.

    Rounds of EM move a centre for each class, and its share, starting from the model's own answers.
    """
    x = _unit(features)
    mean = x.mean(0)
    x -= mean
    spread = max(float(np.sqrt(np.einsum("sf,sf->", x, x) / len(x))), 1e-6)
    x /= spread
    beliefs = softmax(logits)
    for _ in range(_ROUNDS):
        sizes = beliefs.sum(0) + 1e-3
        centres = beliefs.T.astype(np.float32) @ x / sizes[:, None].astype(np.float32)
        # Directions from the mean tell classes apart best, but would cut in two a class that
        # fills the target. So as the classes in effect fall from 4 to 2, distances take over.
        in_effect = sizes.sum() ** 2 / (sizes @ sizes)
        blend = float(np.clip((in_effect - 2) / 2, 0, 1))
        by_distance = (1 - blend) * _DISTANCE_SCALE
        weight = blend * _DIRECTION_SCALE * _unit(centres) + by_distance * centres
        bias = (1 + blend / 2) * np.log(sizes) - by_distance * (centres**2).sum(1) / 2
        beliefs = softmax(x @ weight.T + bias + OWN_SHARE * logits)
    return weight / spread, (bias - weight @ mean / spread).astype(np.float32)


def adapted_logits(
    features: np.ndarray, logits: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """Each row by itself, so an adapted model is an ordinary one."""
    return _unit(features) @ weight.T + bias + OWN_SHARE * logits


def cluster_head(features: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A weight and bias whose output adds to the logarithms of a model's probabilities.

    Rounds of EM fit a Gaussian to each class at the site, all with one covariance.
    """
    x = features - (mean := features.mean(0, dtype=np.float64))
    beliefs, (count, width) = probabilities, x.shape
    shrinkage = min(1, _LEAST_SHRINKAGE + width / count) if width <= _WIDEST_COVARIANCE else 1
    scatter, total = (x.T @ x if shrinkage < 1 else None), np.einsum("sf,sf->", x, x)
    for _ in range(_CLUSTER_ROUNDS):
        sizes = beliefs.sum(0) + 1e-3
        centres = beliefs.T @ x / sizes[:, None]
        variance = max((total - sizes @ (centres**2).sum(1)) / x.size, 1e-6)
        weight = centres / variance
        if scatter is not None:
            within = (1 - shrinkage) * (scatter - (centres.T * sizes) @ centres) / count
            weight = np.linalg.solve(within + shrinkage * variance * np.eye(width), centres.T).T
        weight = _CLUSTER_SHARE * weight
        bias = -(centres * weight).sum(1) / 2
        beliefs = clustered(x, probabilities, weight, bias)
    return weight.astype(np.float32), (bias - weight @ mean).astype(np.float32)


def clustered(
    features: np.ndarray, probabilities: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    return softmax(log_of(probabilities) + features @ weight.T + bias)


def log_of(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, LEAST_PROBABILITY))


def estimated_accuracy(
    validation_logits: np.ndarray, validation_labels: np.ndarray, target_logits: np.ndarray
) -> float:
    """Average thresholded confidence (Garg et al. 2022), after fitting a temperature.

    The threshold is the one that as many validation samples pass as are right.
    """
    scale = inverse_temperature(validation_logits, validation_labels)
    n_right = int((validation_logits.argmax(1) == validation_labels).sum())
    if not n_right:
        return 0.0
    threshold = np.sort(_doubts(scale * validation_logits))[n_right - 1]
    return float((_doubts(scale * target_logits) <= threshold).mean())


def _doubts(logits: np.ndarray) -> np.ndarray:
    """One less the greatest probability, summed so that it does not round to 0."""
    return np.sort(softmax(logits), axis=1)[:, :-1].sum(1)


def inverse_temperature(logits: np.ndarray, labels: np.ndarray, octaves: float = 4) -> float:
    """Return the one with the least cross-entropy, from 2^-octaves to 2^octaves, by bisection."""
    low, high, true = (
        -octaves,
        octaves,
        logits[np.arange(len(labels)), labels].sum(dtype=np.float64),
    )
    for _ in range(10):
        middle = (low + high) / 2
        is_too_sharp = (softmax(2**middle * logits) * logits).sum() > true
        low, high = (low, middle) if is_too_sharp else (middle, high)
    return 2 ** ((low + high) / 2)
