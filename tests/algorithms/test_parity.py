"""Parity with DomainBed on a machine that lacks it, through a small file of its results.

tests/algorithms/test_domainbed.py trains each case beside DomainBed itself. It also checks that
the file holds DomainBed's results, and writes it again if SHIFTBED_RENEW_FIXTURES is set.
"""

import json

import numpy as np
import pytest

from tests.algorithms.parity import (
    CASES,
    FIXTURE,
    build_ours,
    case_name,
    compared_parameters,
    fix_draws,
    project,
    updates,
)


@pytest.mark.parametrize(("name", "changes"), CASES, ids=[name for name, _ in CASES])
def test_six_updates_reach_domainbeds_recorded_weights(in_float64, monkeypatch, name, changes):
    algorithm = build_ours(name, changes, monkeypatch)
    initial = project(compared_parameters(name, algorithm))
    for step, x, y in updates(name):
        fix_draws(name, monkeypatch, step)
        algorithm.update(x, y, step)
    expected = json.loads(FIXTURE.read_text())[case_name(name, changes)]
    np.testing.assert_allclose(project(compared_parameters(name, algorithm)), expected, atol=1e-6)
    assert np.abs(np.subtract(initial, expected)).max() > 0.01
