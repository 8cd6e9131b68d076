"""Is a gain real? Each criterion chooses within each seed, and is paired with Val there."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from benchmark.store.candidates import NO_TARGET
from selection.criteria import BASELINE, CRITERIA, RANDOM, Criterion, Pool, Settings
from selection.pools import Judge
from selection.statistics import (
    Estimate,
    estimate,
    expected_best_of,
    over_seeds,
    rank_correlation,
    wins_ties_losses,
)

R0_VALUES = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)

Verdict = Literal["better", "worse", "within noise", "same", "unknown"]


@dataclass(frozen=True)
class Comparison:
    """One criterion's picks within seeds. Accuracies are in percent, differences in points."""

    criterion: Criterion
    accuracies: dict[int, dict[str, float]]  # by seed and target, wherever there is a pick
    by_target: dict[str, Estimate]  # over all the seeds that have a pick for the target
    # The rest is over the seeds that have a pick for every target.
    seed_means: dict[int, float]
    mean: Estimate | None
    seed_differences: dict[int, float]  # from Val; empty for Val itself
    difference: Estimate | None
    wins: int  # counts of (seed, target) pools
    ties: int
    losses: int
    regret: float | None
    rank_correlation: float | None  # Spearman's, of the score with target accuracy
    variation_correlation: float | None  # the same of V itself, if the criterion has one

    @property
    def is_mostly_tied(self) -> bool:
        """Its interval then rests on few differences, and tends to be too narrow."""
        return self.ties > 2 * (self.wins + self.losses) > 0

    @property
    def verdict(self) -> Verdict:
        difference = self.difference
        if difference is not None and not self.wins and not self.losses:
            return "same"
        if difference is None or difference.low is None:
            return "unknown"
        if not difference.excludes_zero:
            return "within noise"
        return "better" if difference.mean > 0 else "worse"


@dataclass(frozen=True)
class CurvePoint:
    x: float  # r0, or the number of runs in a pool
    mean: Estimate
    difference: Estimate | None  # from Val, at the same pool size


@dataclass(frozen=True)
class Curve:
    criterion: Criterion
    points: list[CurvePoint]


class SeedPools:
    """A study's pools, one for each seed and target."""

    def __init__(self, pools: Mapping[str, Pool], judge: Judge, settings: Settings) -> None:
        self._pools = {
            target: pool.split("seed") for target, pool in pools.items() if target != NO_TARGET
        }
        self._judge, self._settings = judge, settings
        self.targets = list(self._pools)
        self.seeds = sorted({seed for by_seed in self._pools.values() for seed in by_seed})
        self.incomplete_seeds = [
            seed for seed in self.seeds if any(seed not in each for each in self._pools.values())
        ]

    @property
    def are_uneven(self) -> bool:
        """Whether some seeds give a target more candidates than others do."""
        return any(len(set(map(len, by_seed.values()))) > 1 for by_seed in self._pools.values())

    def all_pools(self) -> list[Pool]:
        return [pool for by_seed in self._pools.values() for pool in by_seed.values()]

    def accuracies(self, criterion: Criterion, settings: Settings) -> np.ndarray:
        """[seeds, targets], of the criterion's picks."""
        return self.each(
            lambda pool: self._judge.accuracy(pool, criterion, pool.score(criterion, settings))
        )

    def each(self, figure: Callable[[Pool], float]) -> np.ndarray:
        """[seeds, targets], of any figure of a pool."""
        return self._figures(figure, 1)[0]

    def by_target(self, figures: np.ndarray) -> dict[str, Estimate]:
        found = zip(self.targets, map(estimate, figures.T), strict=True)
        return {target: each for target, each in found if each}

    def compare(self, criterion: Criterion) -> Comparison:
        def outcome(pool: Pool) -> tuple[float, float, float, float]:
            accuracies, scores = self._judge.accuracies(pool), pool.score(criterion, self._settings)
            picked = self._judge.accuracy(pool, criterion, scores)
            of_score = of_variation = math.nan
            if criterion.name != RANDOM and not criterion.combines:
                of_score = rank_correlation(scores.values, accuracies)
            if column := criterion.variation_column:
                of_variation = rank_correlation(pool[column].astype(float), accuracies)
            return picked, np.fmax.reduce(accuracies) - picked, of_score, of_variation

        accuracy, regret, score_correlation, variation_correlation = self._figures(outcome, 4)
        differences = accuracy - self._baseline
        complete = np.isfinite(differences).all(axis=1)
        if criterion.name == BASELINE:
            differences[:] = np.nan
        wins, ties, losses = wins_ties_losses(differences[complete])
        return Comparison(
            criterion=criterion,
            accuracies={
                seed: _known(self.targets, row)
                for seed, row in zip(self.seeds, accuracy, strict=True)
            },
            by_target=self.by_target(accuracy),
            seed_means=_known(self.seeds, accuracy.mean(axis=1)),
            mean=over_seeds(accuracy),
            seed_differences=_known(self.seeds, differences.mean(axis=1)),
            difference=over_seeds(differences),
            wins=wins,
            ties=ties,
            losses=losses,
            regret=_mean(regret[complete]),
            rank_correlation=_mean(score_correlation[complete]),
            variation_correlation=_mean(variation_correlation[complete]),
        )

    def r0_curve(self, criterion: Criterion) -> Curve:
        """The result with each of R0_VALUES fixed for all pools."""
        figures = np.array([self.accuracies(criterion, Settings(r0)) for r0 in R0_VALUES])
        return _curve(criterion, R0_VALUES, figures, self._baseline)

    def pool_size_curve(self, criterion: Criterion) -> Curve:
        """The exact expectation over all ways to keep so many of a pool's runs.

        A run keeps all its checkpoints, and each candidate its score in the whole pool.
        """
        figures = self._by_pool_size(criterion)
        return _curve(criterion, self._sizes, figures, self._baseline_by_pool_size)

    @cached_property
    def _baseline(self) -> np.ndarray:
        return self.accuracies(CRITERIA[BASELINE], self._settings)

    @cached_property
    def _baseline_by_pool_size(self) -> np.ndarray:
        return self._by_pool_size(CRITERIA[BASELINE])

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        """Powers of two, up to the number of runs that every pool has."""
        counts = [
            int(pool.runs.max()) + 1
            for by_seed in self._pools.values()
            for seed, pool in by_seed.items()
            if seed not in self.incomplete_seeds
        ]
        most = min(counts, default=0)
        return (*(2**power for power in range((most - 1).bit_length())), most) if most else ()

    def _by_pool_size(self, criterion: Criterion) -> np.ndarray:
        def expectations(pool: Pool) -> list[float]:
            accuracies, n_runs = self._judge.accuracies(pool), int(pool.runs.max()) + 1
            if criterion.name == RANDOM:
                return [accuracies.mean()] * len(self._sizes)
            ranking = pool.ranking(pool.score(criterion, self._settings))
            best_of_each_run = np.sort(np.unique(pool.runs[ranking], return_index=True)[1])
            ranked = accuracies[ranking[best_of_each_run]]
            return [expected_best_of(ranked, size, n_runs) for size in self._sizes]

        return self._figures(expectations, len(self._sizes))

    def _figures(self, measure: Callable[[Pool], object], count: int) -> np.ndarray:
        """[count, seeds, targets], with NaN where a seed lacks a target."""
        figures = np.full((count, len(self.seeds), len(self.targets)), np.nan)
        for column, by_seed in enumerate(self._pools.values()):
            for row, seed in enumerate(self.seeds):
                if seed in by_seed:
                    figures[:, row, column] = measure(by_seed[seed])
        return figures


def _curve(
    criterion: Criterion, xs: tuple[float, ...], figures: np.ndarray, baseline: np.ndarray
) -> Curve:
    points = [
        CurvePoint(x, mean, None if criterion.name == BASELINE else over_seeds(differences))
        for x, accuracies, differences in zip(xs, figures, figures - baseline, strict=True)
        if (mean := over_seeds(accuracies))
    ]
    return Curve(criterion, points)


def _known(keys: list, values: np.ndarray) -> dict:
    pairs = zip(keys, values.tolist(), strict=True)
    return {key: value for key, value in pairs if math.isfinite(value)}


def _mean(values: np.ndarray) -> float | None:
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.size else None
