"""Metrics against scikit-learn's."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from benchmark.common.errors import UserError
from benchmark.common.label_types import softmax
from selection.metrics import find_metric
from selection.statistics import bootstrap_interval


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(2, 60))
def test_each_metric_is_scikit_learns(seed, n_classes, n):
    random = np.random.default_rng(seed)
    # Whole numbers give ties, and skewed classes are at times absent.
    probabilities = softmax(random.integers(3, size=(n, n_classes)).astype(float))
    labels = random.choice(n_classes, n, p=random.dirichlet(np.ones(n_classes)))
    answers, sex = probabilities.argmax(1), random.integers(-1, 2, n)
    present = np.unique(labels)
    areas = [
        sklearn.roc_auc_score(labels == c, probabilities[:, c]) for c in present if len(present) > 1
    ]
    by_sex = [sklearn.accuracy_score(labels[sex == x], answers[sex == x]) for x in {*sex} - {-1}]
    expected = {
        "accuracy": sklearn.accuracy_score(labels, answers),
        "balanced_accuracy": sklearn.balanced_accuracy_score(labels, answers),
        "f1": sklearn.f1_score(labels, answers, average="macro"),
        "auroc": np.mean(areas) if areas else math.nan,
        "worst_group": min(by_sex, default=math.nan),
    }
    for name, value in expected.items():
        found = find_metric(name, ["sex"]).of(probabilities, labels, {"sex": sex})
        assert found == pytest.approx(value, nan_ok=True), name


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("auc", [], "Did you mean 'auroc'"),
        ("worst_group", [], "needs a manifest with an extra column"),
        ("worst_group", ["sex", "scanner"], "worst_group:sex, worst_group:scanner"),
        ("worst_group:age", ["sex"], "Choose from: worst_group:sex"),
    ],
)
def test_a_wrong_name_gets_the_right_ones(name, columns, message):
    with pytest.raises(UserError, match=message):
        find_metric(name, columns)


def test_an_overflowed_row_is_even_and_spoils_no_other():
    found = softmax(np.array([[np.inf, 0], [np.nan, 1], [math.log(3), 0]]))
    np.testing.assert_allclose(found, [[0.5, 0.5], [0.5, 0.5], [0.75, 0.25]])


def test_an_interval_is_the_binomials_and_never_a_point():
    hits = np.arange(400) < 300
    assert bootstrap_interval(lambda rows: hits[rows].mean(), 400) == pytest.approx(
        (0.705, 0.791), abs=0.005
    )
    assert bootstrap_interval(lambda rows: 1.0, 10) == pytest.approx((0.7225, 1), abs=1e-4)


@pytest.mark.slow
def test_the_interval_of_balanced_accuracy_holds_when_a_class_is_rare():
    random, labels = np.random.default_rng(0), np.repeat([0, 1], [196, 4])

    def holds():
        hits = random.random(200) < np.array([0.95, 0.75])[labels]

        def score(rows):
            counts = np.bincount(labels[rows])
            return (np.bincount(labels[rows], hits[rows]) / counts).mean()

        low, high = bootstrap_interval(score, 200, labels)
        return low <= 0.85 <= high

    assert np.mean([holds() for _ in range(100)]) >= 0.93
