"""How often the 95% interval holds the true gain. `pytest -s` prints the figures."""

import numpy as np
import pytest

from selection.statistics import estimate, estimate_over_seeds

pytestmark = pytest.mark.slow

N_STUDIES, N_TARGETS, N_RUNS, N_STEPS = 2000, 4, 10, 2


def simulated_gains(n_seeds, r0, has_true_gain=True):
    """Return the gains [studies, seeds, targets] of Acc − r0·V over Val or an equally good rival.

    A run's checkpoints share its quality, and a seed's targets share most of it. Accuracies are
    rounded, so they tie, and both criteria often make the same pick.
    """
    random = np.random.default_rng(0)
    shape = (N_STUDIES, n_seeds, N_TARGETS, N_RUNS, N_STEPS)

    def correlated():
        of_run = random.normal(size=(N_STUDIES, n_seeds, 1, N_RUNS, 1))
        of_target = random.normal(size=(*shape[:-1], 1))
        return (of_run + 0.5 * of_target + 0.3 * random.normal(size=shape)).reshape(*shape[:3], -1)

    quality, variation = correlated(), correlated()
    val = (quality + 0.7 * correlated()).round(1)
    target = (quality - 0.5 * variation + correlated()).round(1)

    def picked(scores):
        return np.take_along_axis(target, scores.argmax(axis=-1)[..., None], axis=-1)[..., 0]

    if has_true_gain:
        return picked(val - r0 * variation) - picked(val)
    return picked(val - r0 * correlated()) - picked(val - r0 * correlated())


def share_missed(estimates, truth):
    """Return the share of the intervals that miss the truth."""
    return np.mean(
        [not each.low <= truth <= each.high for each in estimates if each.low is not None]
    )


@pytest.mark.parametrize("n_seeds", [3, 5, 10])
@pytest.mark.parametrize(("r0", "most_missed"), [(1.0, 0.06), (0.3, 0.12), (0.1, 0.18)])
def test_coverage_holds_until_most_pools_tie(n_seeds, r0, most_missed):
    """Rare gains make a skewed sample, for which a t interval is too narrow. Reports say so."""
    gains = simulated_gains(n_seeds, r0)
    missed = share_missed(map(estimate_over_seeds, gains), gains.mean())
    by_pool = share_missed((estimate(study.ravel()) for study in gains), gains.mean())
    print(f"n={n_seeds} ties={(gains == 0).mean():.0%} {missed=:.1%} {by_pool=:.1%}")
    assert 0.03 < missed < most_missed
    # Taking each (seed, target) pool as independent does worse.
    assert by_pool > missed


@pytest.mark.parametrize("n_seeds", [3, 5, 10])
@pytest.mark.parametrize("r0", [1.0, 0.3, 0.05])
def test_equally_good_criteria_are_seldom_told_apart_however_many_pools_tie(n_seeds, r0):
    gains = simulated_gains(n_seeds, r0, has_true_gain=False)
    false_alarms = share_missed(map(estimate_over_seeds, gains), 0)
    print(f"n={n_seeds} ties={(gains == 0).mean():.0%} {false_alarms=:.1%}")
    assert false_alarms < 0.06
