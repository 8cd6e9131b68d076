"""V and I on real features that anyone has, against stored values of the direct kernel sum.

The direct sum is itself held to the authors' code in tests/selection/test_variation.py.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

from selection.variation import ESTIMATORS, measure
from tests.selection.naive_estimator import naive_measure

FIXTURE = Path(__file__).with_name("digits_variation.json")


def digit_features():
    """Return 12 random ReLU features of scikit-learn's digits. A domain is a third by ink."""
    pixels, labels = load_digits(return_X_y=True)
    weights = np.random.default_rng(0).normal(size=(64, 12))
    features = np.maximum((pixels - pixels.mean(0)) @ weights / 32 + 0.5, 0)
    ink = pixels.sum(1)
    return features, labels, np.digitize(ink, np.quantile(ink, [1 / 3, 2 / 3]))


@pytest.mark.parametrize(("estimator", "limit"), [("per-feature", 0.002), ("paper", 0.005)])
def test_the_estimates_match_the_stored_values(estimator, limit):
    expected, found = (
        json.loads(FIXTURE.read_text())[estimator],
        measure(*digit_features(), estimator),
    )
    np.testing.assert_allclose([found.variation, found.informativeness], expected, atol=limit)


@pytest.mark.slow
def test_the_stored_values_are_the_direct_sums():
    sums = {each: np.round(naive_measure(*digit_features(), each), 6) for each in ESTIMATORS}
    if os.environ.get("SHIFTBED_RENEW_FIXTURES"):
        FIXTURE.write_text(json.dumps({key: x.tolist() for key, x in sums.items()}) + "\n")
    for estimator, expected in json.loads(FIXTURE.read_text()).items():
        np.testing.assert_allclose(sums[estimator], expected, atol=2e-6)
