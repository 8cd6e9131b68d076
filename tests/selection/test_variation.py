"""The estimates: against the reference, closed forms, the direct sum and their invariances."""

import doctest
import json
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from selection.variation import (
    ESTIMATORS,
    api,
    measure,
    variation_by_pair,
    variation_only,
    variation_with_unseen,
)
from tests.selection.naive_estimator import naive_measure
from tests.selection.variation_cases import (
    AWKWARD,
    TOLERANCE,
    awkward_problem,
    problem,
    variation_and_informativeness,
)

each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)
seeds = st.integers(0, 2**32 - 1)


def reference(shared, estimator):
    with np.load(shared / "reference/pacs_features.npz") as file:
        data = file["features"], file["labels"], file["domains"]
    expected = json.loads((shared / "reference/pacs_features_expected.json").read_text())[estimator]
    return data, np.array([expected["variation"], expected["informativeness"]])


@pytest.mark.parametrize(("estimator", "limit"), [("per-feature", 0.002), ("paper", 0.005)])
def test_matches_the_reference(shared, estimator, limit):
    data, expected = reference(shared, estimator)
    errors = np.abs(variation_and_informativeness(measure(*data, estimator)) - expected).max(axis=1)
    print(f"\n{estimator}: largest error in V {errors[0]:.5f}, in I {errors[1]:.5f}")
    assert errors.max() < limit


@pytest.mark.slow
@each_estimator
def test_the_direct_sum_matches_the_reference(shared, estimator):
    data, expected = reference(shared, estimator)
    limit = {"per-feature": 1e-4, "paper": 5e-4}[estimator]  # The authors' sum has its own error.
    np.testing.assert_allclose(naive_measure(*data, estimator), expected, atol=limit)


@each_estimator
def test_gaussian_closed_forms(estimator):
    rng = np.random.default_rng(0)
    labels, domains = np.tile([-1, 1], 120_000), np.repeat([0, 1, 2, 3], 60_000)
    signal, middle, step, factor = 0.8, 1.0, 0.25, 3
    strength = middle + step * np.array([-1, 1, -factor, factor])
    features = np.stack([signal * labels, strength[domains] * labels], axis=1)
    features += rng.normal(size=features.shape)
    source = domains < 2

    result = measure(features[source], labels[source], domains[source], estimator)
    overall = variation_with_unseen(features, labels, domains, [2, 3], estimator)

    def distance(*half_gaps):
        return 2 * norm.cdf(half_gaps) - 1

    np.testing.assert_allclose(result.variation, distance(0, step), atol=0.02)
    np.testing.assert_allclose(result.informativeness, distance(signal, middle - step), atol=0.02)
    np.testing.assert_allclose(overall, distance(0, factor * step), atol=0.02)


@each_estimator
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_features_match_the_direct_sum(kind, estimator):
    data = awkward_problem(kind)
    expected = naive_measure(*data, estimator)
    np.testing.assert_allclose(
        variation_and_informativeness(measure(*data, estimator)), expected, atol=TOLERANCE
    )


def test_one_shared_bandwidth_serves_features_of_very_different_spans():
    features, labels, domains = problem(features=60, cell_size=8)
    features[:, 0] *= 1e6
    expected = naive_measure(features, labels, domains, "paper")
    found = variation_and_informativeness(measure(features, labels, domains, "paper"))
    np.testing.assert_allclose(found, expected, atol=TOLERANCE)


@each_estimator
@pytest.mark.parametrize("window", [32, 96])
def test_windows_join_without_a_seam(monkeypatch, estimator, window):
    data = problem()
    whole = variation_and_informativeness(measure(*data, estimator))
    monkeypatch.setattr("selection.variation.cpu.WINDOW", window)
    np.testing.assert_allclose(
        variation_and_informativeness(measure(*data, estimator)), whole, atol=1e-6
    )


def test_a_grid_that_stays_long_when_its_gaps_are_closed():
    features, labels, domains = problem(features=1, classes=40, domains=2, cell_size=5)
    features += 1e4 * labels[:, None]
    expected = naive_measure(features, labels, domains)
    np.testing.assert_allclose(
        variation_and_informativeness(measure(features, labels, domains)), expected, atol=TOLERANCE
    )


@each_estimator
def test_point_masses_are_at_distance_zero_or_one(estimator):
    labels, domains = np.tile([0, 1], 10), np.repeat([0, 1], 10)
    features = np.stack([0.1 + 0 * labels, 1e-9 * labels, 0.3 * domains], axis=1)
    result = measure(features, labels, domains, estimator)
    assert result.bandwidth.tolist() == [0, 0, 0]
    np.testing.assert_allclose(
        variation_and_informativeness(result), [[0, 0, 1], [0, 1, 0]], atol=1e-6
    )


@given(seed=seeds, estimator=st.sampled_from(ESTIMATORS))
def test_ragged_problems_match_the_direct_sum(seed, estimator):
    features, labels, domains = problem(seed, features=2, classes=4, cell_size=8)
    present = np.random.default_rng(seed).random((3, 4)) < 0.6
    present[:2, 0] = True
    keep = present[domains, labels]
    data = features[keep], labels[keep], domains[keep]
    found = variation_and_informativeness(measure(*data, estimator))
    np.testing.assert_allclose(found, naive_measure(*data, estimator), atol=TOLERANCE)
    assert ((found >= 0) & (found <= 1)).all()


@given(seed=seeds, shift=st.floats(-1e8, 1e8), exponent=st.integers(-250, 250))
def test_per_feature_ignores_shift_and_scale(seed, shift, exponent):
    features, labels, domains = problem(seed)
    moved = measure((features + shift) * 10.0**exponent, labels, domains)
    np.testing.assert_allclose(
        variation_and_informativeness(moved),
        variation_and_informativeness(measure(features, labels, domains)),
        atol=1e-5,
    )


@given(seed=seeds, estimator=st.sampled_from(ESTIMATORS))
def test_the_order_of_rows_and_the_names_of_groups_do_not_matter(seed, estimator):
    features, labels, domains = problem(seed)
    order = np.random.default_rng(seed).permutation(len(labels))
    shuffled = measure(features[order], -labels[order], -domains[order], estimator)
    expected = variation_and_informativeness(measure(features, labels, domains, estimator))
    np.testing.assert_allclose(variation_and_informativeness(shuffled), expected, atol=1e-6)


@each_estimator
def test_any_number_of_threads_gives_the_same_bits(estimator):
    features, labels, domains = problem(features=150)
    features[:, ::7] += 1e5 * labels[:, None]
    alone = variation_and_informativeness(measure(features, labels, domains, estimator, threads=1))
    for threads in (2, 5, None):
        shared = measure(features, labels, domains, estimator, threads=threads)
        np.testing.assert_array_equal(variation_and_informativeness(shared), alone)


def test_small_cells_are_named_and_take_no_part():
    features, labels, domains = problem()
    extended = (
        np.vstack([features, np.full((4, 3), 1e3)]),
        [*labels, *[9] * 4],
        [*domains, *[1] * 4],
    )
    result = measure(*extended, "paper")
    assert result.skipped_cells == ((1, 9, 4),)
    np.testing.assert_array_equal(
        variation_and_informativeness(result),
        variation_and_informativeness(measure(features, labels, domains, "paper")),
    )
    assert measure(*extended, min_cell_size=4).skipped_cells == ()


def test_one_class_is_not_informative():
    result = measure(*problem(classes=1))
    assert result.informativeness.tolist() == [0, 0, 0]
    assert (result.variation > 0).all()


@each_estimator
def test_variation_only_is_the_variation_of_measure(estimator):
    data = problem()
    expected = measure(*data, estimator).variation
    np.testing.assert_array_equal(variation_only(*data, estimator), expected)


@each_estimator
@pytest.mark.parametrize("stretch", [1, -5, 1e5])
def test_unseen_domains_widen_the_range_but_not_the_bandwidth(estimator, stretch):
    features, labels, domains = problem()
    features[domains == 2] *= stretch
    expected, _ = naive_measure(features, labels, domains, estimator, unseen=[2])
    found = variation_with_unseen(features, labels, domains, [2], estimator)
    np.testing.assert_allclose(found, expected, atol=TOLERANCE)


def test_an_unseen_domain_can_move_a_feature_that_is_dead_on_the_sources():
    labels, domains = np.zeros(30), np.repeat(["a", "b", "target"], 10)
    features = np.zeros((30, 1))
    features[-3:, 0] = [0.5, 1, 2]
    assert variation_with_unseen(features, labels, domains, "target") == pytest.approx([0.3])


@given(seed=seeds, estimator=st.sampled_from(ESTIMATORS))
def test_variation_with_unseen_is_never_below_the_sources(seed, estimator):
    features, labels, domains = problem(seed, domains=2)
    sources = variation_only(features, labels, domains, estimator)
    copy = domains == 0  # A near copy of a source moves the nodes, and little else.
    extended = (
        np.vstack([features, features[copy] - 1e-3]),
        np.concatenate([labels, labels[copy]]),
        np.concatenate([domains, domains[copy] + 2]),
    )
    assert (variation_with_unseen(*extended, [2], estimator) >= sources).all()


def test_variation_by_pair_names_each_distance():
    features, labels, domains = problem(classes=2)
    features[(domains == 2) & (labels == 1)] += 100
    keep = (domains != 0) | (labels != 0)
    data = features[keep], np.array(["cat", "dog"])[labels[keep]], np.array([*"abc"])[domains[keep]]
    result = variation_by_pair(*data)
    assert result.classes == ["cat", "dog"]
    assert result.domain_pairs == list(combinations("abc", 2))
    assert np.isnan(result.distances[0]).tolist() == [[True, True, False], [False] * 3]
    assert (result.distances[0] > 0.999).tolist() == [[False] * 3, [False, True, True]]
    np.testing.assert_array_equal(np.nanmax(result.distances, axis=(1, 2)), variation_only(*data))


def test_the_docstring_example():
    outcome = doctest.testmod(api)
    assert outcome.attempted
    assert not outcome.failed
