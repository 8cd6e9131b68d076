"""The time that a table's deploy estimates, on a clock that the test moves."""

import math
from functools import partial

import pytest

from algorithms.estimators import ESTIMATORS
from benchmark.estimators import build_estimator
from sweeps.deploy.fitting.members import BlendMember, FeatureView
from sweeps.deploy.fitting.time_estimate import SECONDS_TO_FINISH, TimeEstimate


def test_the_time_left_follows_each_members_pace_and_a_long_fits_own_reports():
    now = 0
    estimate = TimeEstimate(threads=2, clock=lambda: now)
    trials = {(member, fold): 10 for member in ("quick", "slow") for fold in range(3)}
    estimate.set_remaining_fits(trials | {("quick", None): 100, ("slow", None): 100})
    for member, seconds in (("quick", 1), ("slow", 4)):
        assert estimate.seconds_left() == math.inf
        with estimate.time_fit((member, 0), 10):
            now += seconds
    assert estimate.seconds_left() == (2 * 1 + 2 * 4) / 2 + 40
    estimate.set_remaining_fits({("slow", None): 100})
    with estimate.time_fit(("slow", None), 100) as report:
        now += 10
        assert estimate.seconds_left() == 30
        report(0.001)
        now += 50
        assert 0 < estimate.seconds_left() < 30  # It is overdue.
        report(0.25)
        assert estimate.seconds_left() == 150
        estimate.deadline = now + SECONDS_TO_FINISH + 20
        assert estimate.seconds_left() == 20
    assert estimate.seconds_left() == 0


@pytest.mark.parametrize(("name", "growth"), [("linear", 10), ("boosted", 10), ("forest", 1)])
def test_a_members_effort_grows_as_the_rows_that_it_looks_at(name, growth):
    view = FeatureView("pooled", {"numbers": [0], "places": []})
    member = BlendMember(name, partial(build_estimator, ESTIMATORS[name]), view)
    assert member.effort(1_000_000, 2) == growth * member.effort(100_000, 2)
