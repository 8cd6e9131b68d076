import math
from itertools import combinations
from statistics import fmean, pstdev

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from selection.statistics import (
    estimate,
    estimate_over_seeds,
    expected_best_of,
    five_number_summary,
    rank_correlation,
    wins_ties_losses,
)

NAN = math.nan


@pytest.mark.parametrize("n", [2, 3, 5, 30])
def test_the_interval_is_scipys(n):
    values = np.random.default_rng(n).normal(1, 2, n)
    found, expected = estimate(values), stats.ttest_1samp(values, 0)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert found.standard_error == pytest.approx(stats.sem(values))
    assert (found.verdict != "within noise") == (expected.pvalue < 0.05)
    assert found.domainbed_error == pytest.approx(pstdev(values) / math.sqrt(n))


def test_one_value_has_no_error_and_none_has_no_mean():
    found = estimate([3.0, NAN])
    assert (found.mean, found.n, found.standard_error, found.low) == (3, 1, None, None)
    assert found.domainbed_error == 0
    assert estimate([NAN]) is None


def test_values_that_differ_by_rounding_alone_give_no_interval():
    found = estimate([0.3, 0.1 + 0.2, 0.3])
    assert (found.standard_error, found.low, found.verdict) == (0, None, "unknown")


def test_targets_are_averaged_within_a_seed_and_a_seed_with_a_gap_is_left_out():
    found = estimate_over_seeds(np.array([[0, 2], [4, 2], [100, NAN]]))
    assert (found.mean, found.n, found.standard_error) == pytest.approx((2, 2, 1))


def test_wins_ties_and_losses():
    assert wins_ties_losses(np.array([1, 1e-13, 0, -2, -1, -1, NAN])) == (1, 2, 3)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=12))
def test_rank_correlation_is_scipys_with_ties(pairs):
    first, second = np.array([*pairs, (NAN, 9)], float).T
    if min(len(set(first[:-1])), len(set(second[:-1]))) < 2:
        assert math.isnan(rank_correlation(first, second))
    else:
        expected = stats.spearmanr(first[:-1], second[:-1]).statistic
        assert rank_correlation(first, second) == pytest.approx(expected, abs=1e-12)


@given(st.lists(st.integers(0, 100), min_size=1, max_size=6), st.integers(0, 2))
def test_the_expected_best_is_the_mean_over_all_subsets(values, n_ineligible):
    total = len(values) + n_ineligible
    for size in range(1, total + 1):
        firsts = [min(subset) for subset in combinations(range(total), size)]
        expected = fmean(values[first] for first in firsts if first < len(values))
        assert expected_best_of(np.array(values, float), size, total) == pytest.approx(expected)


def test_spread():
    values = np.random.default_rng(0).normal(size=10)
    expected = [*np.percentile(values, [0, 25, 50, 75, 100]), values.std()]
    assert list(vars(five_number_summary(np.append(values, NAN))).values()) == pytest.approx(
        expected
    )
    assert five_number_summary(np.array([NAN])) is None
