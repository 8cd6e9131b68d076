"""Adapting a model's head to a target's unlabelled inputs, and estimating its accuracy there.

No function here is given a target's labels. docs/ensembles.md has the reasons for the constants.
`adapted_head` serves a sweep's networks, and `cluster_head` a table's blend of estimators.
"""

import numpy as np

from benchmark.common.label_types import MIN_PROBABILITY, softmax

# Raise this when the rule changes; stored snapshots are then adapted again.
ADAPTATION_VERSION = 1
MIN_INPUTS_PER_CLASS = 10
# The weight of a model's original logits in its adapted logits.
OWN_SHARE = 0.5
_ADAPTED_HEAD_ROUNDS = 4
# These turn a sample's product with a class's unit direction, and minus half of its squared
# distance from the class's centre, into logits.
_DIRECTION_SCALE = 15
_DISTANCE_SCALE = 10
_EPSILON = 1e-12
_CLUSTER_ROUNDS = 6
_CLUSTER_SHARE = 0.5  # The weight of the Gaussians' log-likelihoods beside the model's own.
_MIN_SHRINKAGE = 0.3  # Shrinkage pulls the covariance towards a multiple of the identity.
_MAX_COVARIANCE_FEATURES = 2048  # With more features, that multiple is used alone.


def why_too_few(n_inputs: int, n_classes: int) -> str:
    """Return why there are too few inputs to adapt to, or "" if there are enough."""
    if n_inputs >= MIN_INPUTS_PER_CLASS * n_classes:
        return ""
    return (
        f"{n_inputs:,} inputs are fewer than {MIN_INPUTS_PER_CLASS} for each of {n_classes} classes"
    )


def _normalise_rows(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _EPSILON)


def adapted_head(features: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit the weight and bias that `adapted_logits` takes, from a model's outputs on the target.

    A few rounds of EM update each class's centre and frequency, starting from the model's own
    predictions.
    """
    x = _normalise_rows(features)
    mean = x.mean(0)
    x -= mean
    spread = max(float(np.sqrt(np.einsum("sf,sf->", x, x) / len(x))), 1e-6)
    x /= spread
    responsibilities = softmax(logits)
    for _ in range(_ADAPTED_HEAD_ROUNDS):
        sizes = responsibilities.sum(0) + 1e-3
        centres = responsibilities.T.astype(np.float32) @ x / sizes[:, None].astype(np.float32)
        # Directions from the mean separate classes best, but would split a class that dominates
        # the target. So as the effective number of classes falls from 4 to 2, distances take over.
        effective_classes = sizes.sum() ** 2 / (sizes @ sizes)
        direction_share = float(np.clip((effective_classes - 2) / 2, 0, 1))
        distance_scale = (1 - direction_share) * _DISTANCE_SCALE
        weight = (
            direction_share * _DIRECTION_SCALE * _normalise_rows(centres) + distance_scale * centres
        )
        bias = (1 + direction_share / 2) * np.log(sizes) - distance_scale * (centres**2).sum(1) / 2
        responsibilities = softmax(x @ weight.T + bias + OWN_SHARE * logits)
    return weight / spread, (bias - weight @ mean / spread).astype(np.float32)


def adapted_logits(
    features: np.ndarray, logits: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """Apply an adapted head. Each row is handled independently, as in an ordinary model."""
    return _normalise_rows(features) @ weight.T + bias + OWN_SHARE * logits


def cluster_head(features: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a weight and bias whose output is added to a model's log-probabilities.

    Rounds of EM fit a Gaussian to each class at the site, all with one covariance.
    """
    mean = features.mean(0, dtype=np.float64)
    x = features - mean
    responsibilities = probabilities
    (count, width) = x.shape
    shrinkage = min(1, _MIN_SHRINKAGE + width / count) if width <= _MAX_COVARIANCE_FEATURES else 1
    scatter = x.T @ x if shrinkage < 1 else None
    sum_of_squares = np.einsum("sf,sf->", x, x)
    for _ in range(_CLUSTER_ROUNDS):
        sizes = responsibilities.sum(0) + 1e-3
        centres = responsibilities.T @ x / sizes[:, None]
        variance = max((sum_of_squares - sizes @ (centres**2).sum(1)) / x.size, 1e-6)
        weight = centres / variance
        if scatter is not None:
            within_class = (1 - shrinkage) * (scatter - (centres.T * sizes) @ centres) / count
            weight = np.linalg.solve(
                within_class + shrinkage * variance * np.eye(width), centres.T
            ).T
        weight = _CLUSTER_SHARE * weight
        bias = -(centres * weight).sum(1) / 2
        responsibilities = apply_cluster_head(x, probabilities, weight, bias)
    return weight.astype(np.float32), (bias - weight @ mean).astype(np.float32)


def apply_cluster_head(
    features: np.ndarray, probabilities: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """Return the probabilities after applying the head that `cluster_head` fitted."""
    return softmax(clipped_log(probabilities) + features @ weight.T + bias)


def clipped_log(probabilities: np.ndarray) -> np.ndarray:
    """Return the logarithms of the probabilities, clipped so that they stay finite."""
    return np.log(np.maximum(probabilities, MIN_PROBABILITY))


def estimated_accuracy(
    validation_logits: np.ndarray, validation_labels: np.ndarray, target_logits: np.ndarray
) -> float:
    """Estimate the target's accuracy by average thresholded confidence (Garg et al. 2022).

    A temperature is fitted first. The threshold is set so that the number of validation samples
    that pass it equals the number classified correctly.
    """
    scale = inverse_temperature(validation_logits, validation_labels)
    n_right = int((validation_logits.argmax(1) == validation_labels).sum())
    if not n_right:
        return 0.0
    threshold = np.sort(_one_minus_confidence(scale * validation_logits))[n_right - 1]
    return float((_one_minus_confidence(scale * target_logits) <= threshold).mean())


def _one_minus_confidence(logits: np.ndarray) -> np.ndarray:
    """Return 1 − the highest probability, as the sum of the rest so that it does not round to 0."""
    return np.sort(softmax(logits), axis=1)[:, :-1].sum(1)


def inverse_temperature(logits: np.ndarray, labels: np.ndarray, octaves: float = 4) -> float:
    """Return the factor on the logits that minimises the cross-entropy.

    It is found by bisection between 2^-octaves and 2^octaves.
    """
    low, high = -octaves, octaves
    true_logit_sum = logits[np.arange(len(labels)), labels].sum(dtype=np.float64)
    for _ in range(10):
        middle = (low + high) / 2
        is_too_sharp = (softmax(2**middle * logits) * logits).sum() > true_logit_sum
        low, high = (low, middle) if is_too_sharp else (middle, high)
    return 2 ** ((low + high) / 2)
