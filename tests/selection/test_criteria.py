import math
from dataclasses import replace
from fractions import Fraction
from statistics import pstdev

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmark.common.errors import UserError
from selection.criteria import (
    CRITERIA,
    Pool,
    Settings,
    choose,
    register,
)
from selection.criteria.pool import Scores
from selection.methods import SOUPS, register_method
from tests.selection.synthetic_tables import candidate

NAN = math.nan
MORE_COLUMNS = {
    **dict.fromkeys(["v_denoised", "v_weighted", "v_head", "val_loss"], 0.2),
    **dict.fromkeys(["worst_val_acc", "leave_one_out_acc"], 0.8),
}


@pytest.fixture(autouse=True)
def clean_registry():
    before = set(CRITERIA)
    yield
    for name in set(CRITERIA) - before:
        del CRITERIA[name]


def pool_of(accuracies, variations, column="v_mean"):
    pairs = enumerate(zip(accuracies, variations, strict=True))
    return pd.DataFrame(
        [candidate(f"r{i:02}", val_acc=acc, **{**MORE_COLUMNS, column: v}) for i, (acc, v) in pairs]
    )


def test_hand_worked_pool():
    # The window holds the first three: deviations (.04, 0, -.04) and (.2, -.2, 0), so r0 = 0.2.
    # The scores are 0.84, 0.88, 0.80 and 0.50.
    pool = pool_of([0.94, 0.90, 0.86, 0.50], [0.5, 0.1, 0.3, 0.0])
    choice = choose(pool, "variation")
    assert (choice.position, choice.r0, choice.score) == pytest.approx((1, 0.2, 0.88))
    assert choose(pool, "val").position == 0
    assert choose(pool, "variation", Settings(r0=0)).position == 0
    assert choose(pool, "variation", Settings(r0=10)).position == 3


def test_a_candidate_outside_the_window_can_win():
    # r0 = 1, from the first two. The scores are 0.30, 0.30 and 0.60.
    choice = choose(pool_of([0.90, 0.85, 0.70], [0.60, 0.55, 0.10]), "variation")
    assert (choice.position, choice.r0) == pytest.approx((2, 1))


def test_the_window_includes_its_edge():
    assert 0.8 - 0.1 > 0.7
    assert choose(pool_of([0.8, 0.7], [0.1, 0.3]), "variation").r0 == pytest.approx(0.5)


@pytest.mark.parametrize("n", [1, 3, 7])
def test_equal_variations_give_r0_zero(n):
    choice = choose(pool_of([0.9 + i / 1000 for i in range(n)], [0.1] * n), "variation")
    assert (choice.position, choice.r0) == (n - 1, 0)


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_two_candidates_tie_and_the_more_accurate_wins_whatever_their_names(names):
    rows = [
        candidate(names[0], step=100, val_acc=0.915210, v_mean=0.552778),
        candidate(names[1], step=200, val_acc=0.924016, v_mean=0.682706),
    ]
    choice = choose(pd.DataFrame(rows), "variation")
    assert (choice.position, choice.n_tied) == (1, 1)


def test_accuracies_that_differ_by_rounding_alone_break_no_tie():
    rows = [candidate("a", step=200, val_acc=0.1 + 0.2), candidate("b", step=100, val_acc=0.3)]
    assert choose(pd.DataFrame(rows), "val").position == 1


@pytest.mark.parametrize("name", [name for name in CRITERIA if name != "random"])
def test_ties_of_equal_accuracy_go_to_the_earlier_step_then_the_name(name):
    rows = [candidate("a", step=1000), candidate("c", step=200), candidate("b", step=200)]
    assert choose(pd.DataFrame(rows).assign(**MORE_COLUMNS), name).position == 2


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("variation", "v_mean"),
        ("variation-informative", "v_informative"),
        ("variation-max", "v_max"),
        ("variation-denoised", "v_denoised"),
        ("variation-weighted", "v_weighted"),
        ("variation-head", "v_head"),
        ("val-loss", "val_loss"),
    ],
)
def test_each_reading_uses_its_own_column(name, column):
    pool = pool_of([0.94, 0.90, 0.86], [0.5, 0.1, 0.3], column)
    assert {each for each in CRITERIA if choose(pool, each).position == 1} == {name}


def test_the_controls_and_the_oracle():
    rows = [
        candidate("a", val_acc=0.99, worst_val_acc=0.5, target_val_acc=1.0, is_last=False),
        candidate("b", val_acc=0.90, worst_val_acc=0.6, target_val_acc=0.1),
        candidate("c", val_acc=0.80, worst_val_acc=0.7, target_val_acc=0.2),
        candidate("d", val_acc=0.70, worst_val_acc=0.4, target_val_acc=0.3),
    ]
    names = ["val", "last-step", "worst-val", "oracle"]
    assert [choose(pd.DataFrame(rows), name).position for name in names] == [0, 1, 2, 3]


def test_a_criterion_that_lacks_its_column_is_left_out_or_refused():
    pool = pd.DataFrame([candidate("a")])
    with pytest.raises(UserError, match="needs the column val_loss"):
        choose(pool, "val-loss")


class TestRegistering:
    def test_scores_follow_their_rows_and_the_pool_is_left_alone(self):
        @register("least", columns=["v_mean"])
        def least(pool):
            """The least variation."""
            pool["v_mean"] *= -1
            return pool.v_mean.sort_values()

        pool = pool_of([0.9] * 3, [0.5, 0.1, 0.3]).set_axis([7, 7, 2])
        assert choose(pool, "least").position == 1
        assert CRITERIA["least"].meaning == "The least variation"

    @pytest.mark.parametrize(
        ("rule", "message"),
        [
            (lambda pool: pool["target_acc"], "KeyError: 'target_acc'.*val_acc"),
            (lambda pool: 1.0, "one score for each of its 2"),
            (lambda pool: pool.run, "ValueError"),
        ],
    )
    def test_a_faulty_rule_is_named(self, rule, message):
        register("mine")(rule)
        with pytest.raises(UserError, match=f"'mine'.*{message}"):
            choose(pool_of([0.9, 0.8], [0.1, 0.2]), "mine")

    @pytest.mark.parametrize(
        ("name", "columns"), [("oracle", []), ("a,b", []), (len, []), ("peek", ["target_acc"])]
    )
    def test_a_taken_name_or_a_target_column_is_refused(self, name, columns):
        with pytest.raises(UserError):
            register(name, columns=columns)(len)


def test_ineligible_candidates_are_counted_and_take_no_part_in_r0():
    pool = pool_of([0.99, 0.84, 0.80, 0.76], [NAN, 0.5, 0.1, 0.3], "v_informative")
    choice = choose(pool, "variation-informative")
    assert (choice.position, choice.r0, choice.n_ineligible) == pytest.approx((2, 0.2, 1))


def test_no_eligible_candidate_gives_no_pick():
    choice = choose(pool_of([0.9, 0.8], [NAN, NAN], "v_informative"), "variation-informative")
    assert (choice.position, choice.n_ineligible) == (None, 2)
    assert choose(pd.DataFrame(), "val").position is None


@pytest.mark.parametrize(("name", "shown"), [("val", []), ("oracle", ["target_val_acc"])])
def test_only_the_oracle_is_shown_a_column_of_the_target(name, shown):
    def spy(pool, settings):
        assert [x for x in (*pool.sources, *pool.hidden) if x.startswith("target_")] == shown
        return Scores(pool["val_acc"])

    assert choose(pool_of([0.8, 0.9], [0.1, 0.1]), replace(CRITERIA[name], score=spy)).position == 1


def test_a_built_in_criterion_cannot_read_the_target_either():
    with pytest.raises(KeyError):
        Pool.of(pool_of([0.9], [0.1]))["target_acc"]


@pytest.mark.parametrize("r0", [-1, NAN, math.inf])
def test_a_senseless_r0_is_refused(r0):
    with pytest.raises(UserError, match="r0 must be"):
        Settings(r0=r0)


def test_an_unknown_criterion_is_refused():
    with pytest.raises(UserError, match="variation-max"):
        choose(pool_of([0.9], [0.1]), "max")


# Coarse figures, so that ties and the window's edge come up often.
hundredths = st.integers(70, 100).map(lambda n: Fraction(n, 100))


@given(st.lists(st.tuples(hundredths, hundredths), min_size=1, max_size=12), st.randoms())
def test_agrees_with_a_naive_loop_in_any_row_order(pairs, random):
    best = max(acc for acc, _ in pairs)
    accs, vs = zip(*[(acc, v) for acc, v in pairs if best - acc <= Fraction(1, 10)], strict=True)
    r0 = pstdev(accs) / pstdev(vs) if len(set(vs)) > 1 else 0
    scores = [acc - r0 * v for acc, v in pairs]
    tied = [i for i, score in enumerate(scores) if max(scores) - score < 1e-9]
    expected = max(tied, key=lambda i: pairs[i][0])

    pool = pool_of([float(acc) for acc, _ in pairs], [float(v) for _, v in pairs])
    pool = pool.iloc[random.sample(range(len(pool)), len(pool))]
    choice = choose(pool, "variation")
    assert pool["run"].iloc[choice.position] == f"r{expected:02}"
    assert choice.r0 == pytest.approx(r0, abs=1e-9)


@pytest.mark.parametrize("name", ["val", "ensemble", "adapted-blend", *SOUPS])
def test_a_method_cannot_take_a_built_in_name(name):
    with pytest.raises(UserError, match="built-in name"):
        register_method(name)
