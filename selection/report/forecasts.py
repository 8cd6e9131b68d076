"""How good will it be there? Estimates of target accuracy, beside the truth."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from selection.comparison import SeedPools
from selection.criteria import BASELINE, CRITERIA, Pool, Settings
from selection.pools import Judge


@dataclass(frozen=True)
class Forecast:
    """Accuracy in percent on each whole target, as a mean over seeds, whatever the metric."""

    label: str
    estimated: dict[str, float]
    true: dict[str, float]
    mean_error: float  # of the absolute errors, over (seed, target) pools


def forecasts(pools: SeedPools, judge: Judge) -> list[Forecast]:
    """For Val's pick and for the ensemble, within seeds."""

    def of_pick(column: str) -> Callable[[Pool], float]:
        def figure(pool: Pool) -> float:
            position = pool.choose(CRITERIA[BASELINE], Settings()).position
            return math.nan if position is None else pool.hidden[f"target_{column}"][position]

        return figure

    def of_ensemble(name: str) -> Callable[[Pool], float]:
        return lambda pool: judge.ensemble(pool).get(name, math.nan)

    found = []
    for label, figure_of in (("Val", of_pick), ("Ensemble", of_ensemble)):
        estimated, true = (100 * pools.each(figure_of(name)) for name in ("estimate", "accuracy"))
        if (is_known := np.isfinite(estimated)).any():
            means = (
                {target: each.mean for target, each in pools.by_target(figures).items()}
                for figures in (estimated, np.where(is_known, true, np.nan))
            )
            error = float(np.abs(estimated - true)[is_known].mean())
            found.append(Forecast(label, next(means), next(means), error))
    return found
