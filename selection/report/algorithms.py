"""Results for each algorithm: DomainBed's algorithm × target tables, and a published recipe's."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from benchmark.store.candidates import NO_TARGET
from selection import published
from selection.comparison import SeedPools
from selection.criteria import RANDOM, Criterion, Pool
from selection.criteria.builtin import DOMAINBED_CRITERIA
from selection.pools import Judge
from selection.report.naming import algorithm_labels, variant
from selection.report.options import Options
from selection.statistics import Estimate, estimate


@dataclass(frozen=True)
class Average:
    """An accuracy over seeds: on one target, or the mean over several targets or data sets."""

    mean: float
    by_seed: dict[int, float]  # for the seeds that all its parts have
    is_even: bool = True  # Its parts have no other seeds.

    @classmethod
    def of(cls, parts: Sequence["Average | None"]) -> "Average | None":
        """None if a part is missing: a mean of the rest would measure something else."""
        known = [part for part in parts if part]
        if not known or len(known) < len(parts):
            return None
        seeds = [seed for seed in known[0].by_seed if all(seed in x.by_seed for x in known)]
        return cls(
            fmean(part.mean for part in known),
            {seed: fmean(part.by_seed[seed] for part in known) for seed in seeds},
            all(part.is_even and len(part.by_seed) == len(seeds) for part in known),
        )

    @property
    def over_seeds(self) -> Estimate | None:
        return estimate(self.by_seed.values()) if self.is_even else None


def paired(own: Average | None, baseline: Average | None) -> Estimate | None:
    """The difference within each seed that both have. None for the baseline itself."""
    if own is None or baseline is None or own is baseline:
        return None
    theirs = baseline.by_seed
    return estimate(value - theirs[seed] for seed, value in own.by_seed.items() if seed in theirs)


@dataclass(frozen=True)
class AlgorithmRow:
    algorithm: str  # with its averaging, as in "ERM+swad"
    cells: dict[str, Estimate]  # over seeds, for the targets that have a pick
    average: float | None  # of the cells' means; None unless every domain has one
    average_over_seeds: Estimate | None  # None unless all cells also have the same seeds
    label: str
    overall: Average | None  # over the targets that the study planned
    difference: Estimate | None  # of that, from the baseline's
    differences: dict[str, Estimate | None]  # the same for each target
    underfit: dict[str, int]  # by target: the seeds whose pick fails to fit its sources


@dataclass(frozen=True)
class AlgorithmTable:
    criterion: Criterion
    rows: list[AlgorithmRow]
    baseline: str | None  # its label; None if the study lacks it


@dataclass(frozen=True)
class RecipeRow:
    """Runs at a published recipe, at their last step: nothing is selected."""

    algorithm: str
    hparams: dict[str, object]
    accuracy: Estimate


class AlgorithmPools:
    """One choice for each seed, algorithm and target."""

    def __init__(
        self, pools: Mapping[str, Pool], judge: Judge, settings: Options, underfit: Collection[str]
    ) -> None:
        self._judge, self._settings, self._underfit = judge, settings, set(underfit)
        parts: dict[tuple[str, str], dict[str, Pool]] = defaultdict(dict)
        for target, pool in pools.items():
            if target != NO_TARGET:
                for key, rows in pool.sources.groupby(["algorithm", "averaging"]).indices.items():
                    parts[key][target] = pool.take(rows)
        keys = sorted(parts, key=lambda key: (key[0] != "ERM", key[0], key[1] != "none", key[1]))
        bare = algorithm_labels(algorithm for algorithm, _ in keys)
        self.labels = {variant(*key): variant(bare[key[0]], key[1]) for key in keys}
        self.pools = {variant(*key): parts[key] for key in keys}
        named = (x for x, label in self.labels.items() if settings.is_baseline(x, label))
        self.baseline = next(named, None)
        self._split: dict[tuple[str, bool], SeedPools] = {}

    def table(self, criterion: Criterion, columns: list[str], planned: list[str]) -> AlgorithmTable:
        cells = {name: self._cells(name, criterion) for name in self.pools}
        overall = {name: Average.of([cells[name].get(x) for x in planned]) for name in cells}
        baseline, rows = self.baseline or "", []
        for name, own in cells.items():
            average = Average.of([own.get(target) for target in columns])
            row = AlgorithmRow(
                algorithm=name,
                cells={x: found for x, cell in own.items() if (found := cell.over_seeds)},
                average=average.mean if average else None,
                average_over_seeds=average.over_seeds if average else None,
                label=self.labels[name],
                overall=overall[name],
                difference=paired(overall[name], overall.get(baseline)),
                differences={x: paired(own[x], cells.get(baseline, {}).get(x)) for x in own},
                underfit=self._underfit_picks(name, criterion),
            )
            rows.append(row)
        return AlgorithmTable(criterion, rows, self.labels.get(baseline))

    def picked_runs(self, name: str, criterion: Criterion) -> list[str]:
        pools = self._within_seeds(name, criterion).all_pools()
        return [run for pool in pools for run in self._runs_behind(pool, criterion)]

    def _within_seeds(self, name: str, criterion: Criterion) -> SeedPools:
        key = name, criterion.name in DOMAINBED_CRITERIA
        if key not in self._split:
            found = self.pools[name]
            if key[1]:
                found = {target: pool.with_domainbed_ties() for target, pool in found.items()}
            self._split[key] = SeedPools(found, self._judge, self._settings)
        return self._split[key]

    def _cells(self, name: str, criterion: Criterion) -> dict[str, Average]:
        pools, cells = self._within_seeds(name, criterion), {}
        figures = pools.accuracies(criterion, self._settings).T.tolist()
        for target, column in zip(pools.targets, figures, strict=True):
            pairs = zip(pools.seeds, column, strict=True)
            if by_seed := {seed: value for seed, value in pairs if math.isfinite(value)}:
                cells[target] = Average(fmean(by_seed.values()), by_seed)
        return cells

    def _runs_behind(self, pool: Pool, criterion: Criterion) -> list[str]:
        if criterion.name == RANDOM:
            return pool["run"].tolist()
        position = pool.choose(criterion, self._settings).position
        return [] if position is None else [pool.value("run", position)]

    def _underfit_picks(self, name: str, criterion: Criterion) -> dict[str, int]:
        if all(self._underfit.isdisjoint(pool["run"]) for pool in self.pools[name].values()):
            return {}
        pools = self._within_seeds(name, criterion)
        fails = pools.each(lambda x: not self._underfit.isdisjoint(self._runs_behind(x, criterion)))
        counts = zip(pools.targets, (fails == 1).sum(axis=0).tolist(), strict=True)
        return {target: count for target, count in counts if count}


def recipe_rows(pools: Mapping[str, Pool], judge: Judge) -> list[RecipeRow]:
    """ERM and IRM on ColoredMNIST, trained on full batches as Arjovsky et al. do."""
    if (
        judge.table.study.dataset != published.COLORED_MNIST
        or published.COLORED_TARGET not in pools
    ):
        return []
    pool = pools[published.COLORED_TARGET]
    rows = pool.sources.assign(accuracy=judge.accuracies(pool))
    rows = rows[rows["is_last"] & (rows["averaging"] == "none")]
    return [
        RecipeRow(algorithm, hparams, accuracy)
        for (algorithm, text), runs in rows.groupby(["algorithm", "hparams"])
        if algorithm in ("ERM", "IRM")
        and (hparams := json.loads(text)).get("batch_size") == 0
        and (accuracy := estimate(runs.groupby("seed")["accuracy"].mean()))
    ]
