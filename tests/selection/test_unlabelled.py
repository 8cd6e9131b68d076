"""Adaptation and the estimate of accuracy, on Gaussian classes whose truth is known."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn.metrics import log_loss

from benchmark.common.label_types import softmax
from selection.unlabelled import adapted_head, adapted_logits, estimated_accuracy


def site(seed, shares, shift, n=1500, width=32):
    """Return features, the logits of the sources' best linear head, and labels."""
    random = np.random.default_rng(seed)
    means = random.normal(size=(len(shares), width)) * 0.5
    labels = random.choice(len(shares), n, p=np.divide(shares, np.sum(shares)))
    features = means[labels] + random.normal(size=(n, width)) + shift * (means[0] - means[1])
    return features + 1, features @ means.T - (means**2).sum(1) / 2, labels


def gain(seed, shares, shift):
    features, logits, labels = site(seed, shares, shift)
    adapted = adapted_logits(features, logits, *adapted_head(features, logits))
    return 100 * np.mean((adapted.argmax(1) == labels) * 1 - (logits.argmax(1) == labels))


@pytest.mark.parametrize(("n_classes", "points"), [(2, 1), (3, 2), (7, 2)])
def test_adapting_recovers_some_of_what_a_shift_costs(n_classes, points):
    assert np.mean([gain(seed, [1] * n_classes, 0.4) for seed in range(5)]) > points


@pytest.mark.parametrize(
    "shares",
    [
        [1, 0.05],
        [1, 0],
        [1, 0.2, 0.05],
        [1, 1, 0, 0, 0],
        np.geomspace(1, 0.05, 7),
        np.geomspace(1, 0.05, 20),
    ],
    ids=str,
)
def test_skewed_and_absent_classes_cost_nothing(shares):
    assert np.mean([gain(seed, shares, 0) for seed in range(5)]) > -0.5


def test_features_that_say_nothing_give_numbers():
    features, logits = np.zeros((30, 4)), np.tile([2.0, 0, 0], (30, 1))
    adapted = adapted_logits(features, logits, *adapted_head(features, logits))
    assert np.isfinite(adapted).all()
    assert not adapted.argmax(1).any()


def test_the_estimate_is_the_naive_one_and_follows_the_truth():
    _, logits, labels = site(0, [1] * 5, 0, n=6000, width=12)
    own, noisy = 3 * logits[:3000], 3 * logits[3000:] * 0.6
    fit = minimize_scalar(lambda t: log_loss(labels[:3000], softmax(own / t)), bounds=(0.1, 10))
    confidence, elsewhere = (softmax(each / fit.x).max(1) for each in (own, noisy))
    accuracy = (own.argmax(1) == labels[:3000]).mean()
    naive = (elsewhere >= np.quantile(confidence, 1 - accuracy)).mean()
    assert estimated_accuracy(own, labels[:3000], noisy) == pytest.approx(naive, abs=0.003)
    assert naive < accuracy - 0.05
    assert estimated_accuracy(own, labels[:3000], own) == pytest.approx(accuracy)
