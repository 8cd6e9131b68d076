import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import norm

from benchmark.common.errors import UserError
from selection import measure
from selection.theory import (
    GaussianProblem,
    check_learnability,
    feature_cloud,
    general_rate,
    generalisation_gap,
    informativeness_inf,
    linear_rate,
    smooth_expansion,
    source_only_clouds,
    tight_expansion,
    variation_sup,
    worst_domain_loss,
)
from selection.theory.cloud import FeatureCloud, envelope
from selection.theory.experiment import run_experiment

fractions = st.one_of(st.floats(0, 1), st.sampled_from([0.0, 0.25, 0.5, 1.0]))
points = st.lists(st.tuples(fractions, fractions, fractions), max_size=40)
GRID = np.linspace(0, 1, 501)


def cloud_of(rows):
    return FeatureCloud(*np.reshape(rows, (-1, 3)).T)


def two_by_two(n_features, cell_size, seed=0):
    labels, domains = np.tile(np.repeat([0, 1], cell_size), 2), np.repeat([0, 1], 2 * cell_size)
    return np.random.default_rng(seed).normal(size=(len(labels), n_features)), labels, domains


@given(points, fractions, st.sampled_from([1.0, 0.9, 0.5]))
def test_every_curve_is_an_expansion_function(rows, delta, quantile):
    for fit in (tight_expansion, smooth_expansion):
        s = fit(cloud_of(rows), delta, quantile)
        assert s(0.0) == 0
        assert s(1e-14) < 1e-6
        assert (np.diff(s(GRID)) >= 0).all()
        assert (s(GRID) >= GRID).all()
        assert s(1.0) == 1


@given(points, fractions)
def test_the_tight_curve_is_the_definition_and_the_smooth_one_is_concave_over_it(rows, delta):
    cloud = cloud_of(rows)
    counted = [(x, y) for x, y, i in rows if i >= delta - 1e-6 and x > 1e-6]
    places = np.append(GRID, cloud.v_avail)
    naive = [max([at, *(y for x, y in counted if x <= at)]) for at in places]
    assert tight_expansion(cloud, delta)(places) == pytest.approx(naive)
    smooth = smooth_expansion(cloud, delta)
    assert (smooth(places) >= np.array(naive) - 1e-9).all()
    assert (np.diff(smooth(GRID), 2) <= 1e-9).all()


def test_the_smooth_curve_follows_a_concave_truth():
    x = np.linspace(0.1, 1, 10)
    s = smooth_expansion(FeatureCloud(x, 2 * x - x**2, np.ones(10)))
    assert s(GRID) == pytest.approx(2 * GRID - GRID**2, abs=0.002)


def test_a_quantile_ignores_outliers_and_covers_its_share():
    random = np.random.default_rng(0)
    x = random.uniform(0.01, 0.45, 20_000)
    y = x * random.uniform(1, 2, len(x))
    y[:40] = 1
    cloud = FeatureCloud(x, y, np.ones(len(x)))
    assert tight_expansion(cloud)(0.2) == 1
    robust = tight_expansion(cloud, quantile=0.99)
    assert robust(0.2) == pytest.approx(0.4, abs=0.01)
    assert 0.99 <= (robust(x) >= y).mean() < 1


def test_a_counted_point_weighs_as_its_copies():
    x, y = np.array([0.1, 0.2, 0.3]), np.array([0.9, 0.3, 0.5])
    assert envelope(x, y, 0.9, np.array([1, 10, 10]))(0.3) == 0.5
    assert envelope(x, y, 0.9, np.array([10, 1, 10]))(0.3) == 0.9


def test_the_check_names_the_features_that_break_s_worst_first():
    cloud = cloud_of([(0.1, 0.25, 0.5), (0.1, 0.2, 0.5), (0.1, 0.9, 0.1), (0.2, 0.8, 0.3)])
    found = check_learnability(cloud, lambda v: 2 * v, 0.3)
    assert (found.holds, found.expansion_exists, found.breaking.tolist()) == (False, True, [3, 0])
    assert "2 of the 3 features" in str(found)
    assert check_learnability(cloud, lambda v: 2 * v, 0.4, tolerance=0.05).holds
    assert check_learnability(cloud, tight_expansion(cloud)).holds


def test_no_s_exists_only_for_a_shift_beyond_the_noise():
    def witnesses(v_avail, v_all, noise_avail, noise_all):
        cloud = FeatureCloud([v_avail], [v_all], [0.5], [noise_avail], [noise_all])
        return len(check_learnability(cloud).witnesses)

    assert witnesses(0.11, 0.6, 0.1, 0.1) == 1
    assert witnesses(0.3, 0.6, 0.1, 0.1) == 0
    assert witnesses(0.11, 0.6, 0.1, 0.55) == 0  # The unseen domain's cells are tiny.


@pytest.mark.parametrize(
    "s", [lambda v: v / 2, lambda v: v + 0.1, lambda v: v + np.sin(9 * v) ** 2]
)
def test_a_function_that_is_no_expansion_function_is_refused(s):
    with pytest.raises(UserError, match="not an expansion function"):
        check_learnability(cloud_of([(0.1, 0.2, 0.5)]), s)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FeatureCloud([0.1], [0.1, 0.2], [0.1]), "one number for each"),
        (lambda: FeatureCloud([np.nan], [0.1], [0.1]), "between 0 and 1"),
        (lambda: tight_expansion(cloud_of([]), 30), "delta"),
        (lambda: tight_expansion(cloud_of([]), quantile=99), "quantile"),
        (lambda: source_only_clouds(*two_by_two(2, 10)), "at least three"),
        (lambda: feature_cloud(*two_by_two(2, 10), ["far"]), "not among"),
        (lambda: feature_cloud(*two_by_two(2, 10), []), "Name an unseen"),
        (lambda: variation_sup(*two_by_two(2, 19)), "20 samples in two domains"),
        (lambda: variation_sup(*two_by_two(8193, 1)), "at most 8,192"),
        (lambda: variation_sup(np.full((80, 1), np.inf), *two_by_two(1, 20)[1:]), "infinite"),
        (lambda: general_rate(np.sqrt, 0.5, 0, 3), "alpha"),
        (lambda: worst_domain_loss({"a": 1.0, "b": np.nan}), "not a number"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_the_closed_forms_agree_with_integration():
    def distance(one, other):
        return quad(lambda x: abs(norm.pdf(x - one) - norm.pdf(x - other)) / 2, -12, 12)[0]

    problem = GaussianProblem.learnable(0.2, k=2.5, m=0.9, r=0.4)
    assert problem.v_avail == pytest.approx([0, distance(0.7, 1.1)], abs=1e-6)
    assert problem.v_all == pytest.approx([0, distance(0.4, 1.4)], abs=1e-6)
    assert problem.informativeness == pytest.approx([distance(-0.4, 0.4), distance(-0.7, 0.7)])
    assert problem.expansion(problem.v_avail) == pytest.approx(problem.v_all)
    length = np.hypot(0.4, 0.7)
    assert problem.gap == pytest.approx(norm.cdf(-(0.16 + 0.7 * 0.4) / length) - norm.cdf(-length))


def test_the_gaussian_experiment_meets_its_closed_forms():
    experiment = run_experiment(50_000)
    assert max(experiment.errors.values()) < 0.03
    assert experiment.errors["err"] < 0.005
    assert experiment.r_squared > 0.98
    assert (experiment.rows["err"] >= 0.8 * experiment.lower_bound * experiment.rows["s"]).all()
    assert experiment.learnable.holds
    assert experiment.unlearnable.witnesses.tolist() == [1]
    assert experiment.unlearnable_err == pytest.approx(0.5 - norm.cdf(-(2**0.5)), abs=0.01)


def test_sources_alone_flag_the_one_that_differs():
    features, labels, domains = GaussianProblem.unlearnable().sample(2000)
    clouds = source_only_clouds(features, labels, np.array(["a", "b", "odd"])[domains])
    exists = {
        name: check_learnability(each, delta=0.3).expansion_exists for name, each in clouds.items()
    }
    assert exists == {"a": True, "b": True, "odd": False}


def test_a_shift_along_a_diagonal_is_found():
    features, labels, domains = two_by_two(256, 2000)
    features += domains[:, None] * 2 / 16
    found = variation_sup(features, labels, domains)
    assert measure(features, labels, domains).variation.max() < 0.12
    assert found.value == pytest.approx(2 * norm.cdf(1) - 1, abs=0.05)
    assert abs(found.direction.sum()) / 16 > 0.9
    assert np.linalg.norm(found.direction) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
def test_pure_noise_stays_at_the_floor_though_features_outnumber_samples(seed):
    features, labels, domains = two_by_two(512, 100, seed)
    found = variation_sup(features, labels, domains)
    assert found.value < 2 * found.noise_floor < 0.35
    # The trap is real: measured on the samples that chose it, a direction looks like a shift.
    chosen = features[domains == 0].mean(axis=0) - features[domains == 1].mean(axis=0)
    assert measure(features @ chosen[:, None], labels, domains).variation[0] > 0.6


def test_a_shift_hidden_in_a_correlation_is_found():
    features, labels, domains = two_by_two(40, 2000)
    common = np.random.default_rng(1).normal(size=(len(labels), 1))
    features += common * 0.5 * domains[:, None]
    wide = np.sqrt(1 + 40 * 0.25)
    truth = quad(lambda x: abs(norm.pdf(x) - norm.pdf(x, scale=wide)) / 2, -30, 30)[0]
    assert variation_sup(features, labels, domains).value == pytest.approx(truth, abs=0.07)


def test_the_search_copes_with_dead_rescaled_and_duplicate_features_and_a_missing_cell():
    features, labels, domains = two_by_two(20, 1000)
    features[:, 0] += 2 * domains * labels
    features = np.hstack([features * np.logspace(-4, 4, 20), features[:, 1:2], features[:, :1] * 0])
    labels[:100] = 2
    found = variation_sup(features, labels, domains)
    assert found.value == pytest.approx(2 * norm.cdf(1) - 1, abs=0.06)


def test_the_least_informative_direction_of_the_gaussian_problem_tells_nothing():
    sources = GaussianProblem.learnable(0.0).sample(5000).without([2, 3])
    found = informativeness_inf(*sources)
    assert measure(*sources).informativeness.min() > 0.6
    assert found.value < 2 * found.noise_floor < 0.06
    assert abs(found.direction @ [1, 1]) < 0.1


def test_with_one_feature_the_extremes_are_its_own_scores():
    problem = GaussianProblem.learnable(0.3)
    features, *rest = problem.sample(5000).without([2, 3])
    assert variation_sup(features[:, 1:], *rest).value == pytest.approx(problem.v_sup, abs=0.03)
    least = informativeness_inf(features[:, 1:], *rest).value
    assert least == pytest.approx(problem.informativeness[1], abs=0.03)


def test_losses_gaps_and_rates():
    sources = {"a": 0.1, "b": 0.3}
    assert worst_domain_loss(sources) == 0.3
    assert generalisation_gap(sources, {"c": 0.5, "d": 0.4}) == pytest.approx(0.2)
    assert generalisation_gap(sources, {"c": 0.2}) == 0
    assert linear_rate(np.sqrt, 0.25) == 0.5
    assert general_rate(np.sqrt, 0.25, alpha=2, n_features=2) == pytest.approx(0.5**0.25)
