"""The figures of one study's report. Accuracies are in percent from here on."""

import json
import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import pandas as pd

from benchmark.store.candidates import NO_TARGET, CandidateTable
from selection.comparison import Comparison, Curve, SeedPools
from selection.criteria import BASELINE, CRITERIA, RANDOM, Criterion, Pool, applicable_criteria
from selection.criteria.builtin import ORACLE
from selection.pools import Judge, candidates_of, pools_of
from selection.published import PublishedRow, protocol_differences, published_rows
from selection.report.algorithms import AlgorithmTable, RecipeRow, algorithm_tables, recipe_rows
from selection.report.finding import finding
from selection.report.options import Options
from selection.statistics import Spread, spread

_RUN_SETTINGS = ["algorithm", "hparams", "averaging", "draw", "seed", "target", "held_out"]


@dataclass(frozen=True)
class Pick:
    run: str
    candidate: str
    step: int
    algorithm: str
    hparams: dict[str, Any]
    averaging: str
    draw: int
    seed: int
    val_accuracy: float | None
    variation: float | None


@dataclass(frozen=True)
class Cell:
    target: str
    accuracy: float | None  # None where none is eligible, or without a target
    pick: Pick | None  # None where none is eligible, and for a random pick's expectation
    r0: float | None
    n_ineligible: int
    n_tied: int = 0


@dataclass(frozen=True)
class MeasuredRow:
    criterion: Criterion
    cells: dict[str, Cell]  # for the targets that have candidates
    average: float | None  # None unless every domain has an accuracy
    gain: float | None  # of the average, over the baseline's


@dataclass(frozen=True)
class PoolSpread:
    """How much a target's candidates differ. Where they are alike, no choice matters."""

    n_runs: int
    target_accuracy: Spread | None
    val_accuracy: Spread | None


@dataclass(frozen=True, eq=False)
class Summary:
    """Its properties are worked out when first read, so a format pays only for what it shows."""

    name: str
    table: CandidateTable
    settings: Options = field(default_factory=Options)

    @property
    def judge(self) -> Judge:
        return Judge(self.table.study.reported_split)

    @cached_property
    def candidates(self) -> pd.DataFrame:
        return candidates_of(self.table)

    @cached_property
    def pools(self) -> dict[str, Pool]:
        return pools_of(self.candidates, self.table.study.short_names)

    @cached_property
    def criteria(self) -> list[Criterion]:
        """Those asked for that the runs allow."""
        allowed = {each.name: each for each in applicable_criteria(self.candidates) if self.pools}
        if not self.has_targets:
            # One has nothing to look at, and the other no accuracy to expect.
            allowed = {name: each for name, each in allowed.items() if name not in (ORACLE, RANDOM)}
        return [allowed[name] for name in self.settings.criteria or allowed if name in allowed]

    @cached_property
    def unfinished_targets(self) -> set[str]:
        """Their picks may change when the absent runs finish."""
        return {absence.target for absence in self.table.absences}

    @cached_property
    def searched_hparams(self) -> dict[str, set[str]]:
        """By algorithm: those that differ between its runs."""
        searched = {}
        for algorithm, texts in self.table.rows.groupby("algorithm")["hparams"]:
            first, *others = map(json.loads, texts.unique())
            searched[str(algorithm)] = {
                key for each in others for key in {*first, *each} if first.get(key) != each.get(key)
            }
        return searched

    @property
    def n_repeated_runs(self) -> int:
        """Runs with another's settings, as after a change to the training code."""
        rows = self.table.rows
        return 0 if rows.empty else int(rows.drop_duplicates("run").duplicated(_RUN_SETTINGS).sum())

    @property
    def published(self) -> list[PublishedRow]:
        rows = published_rows(self.table.study)
        return [row for row in rows if self.settings.asks_for(row.criterion)]

    @property
    def protocol_differences(self) -> list[str]:
        study = self.table.study
        makeup = {name: Counter(pool["algorithm"].tolist()) for name, pool in self.pools.items()}
        return protocol_differences(study, makeup) if published_rows(study) else []

    @property
    def pool_sizes(self) -> dict[str, int]:
        return {target: len(pool) for target, pool in self.pools.items()}

    @property
    def has_targets(self) -> bool:
        return bool(set(self.pools) - {NO_TARGET})

    def is_unfinished(self, *targets: str) -> bool:
        return not self.unfinished_targets.isdisjoint(targets)

    @cached_property
    def measured(self) -> list[MeasuredRow]:
        """The paper's way: one pick for each target, from all seeds together."""
        if not self.criteria:
            return []
        targets = self.table.study.short_names
        baseline = average(self._cells(CRITERIA[BASELINE]), targets)
        rows = []
        for criterion in self.criteria:
            cells = self._cells(criterion)
            mean, gain = average(cells, targets), None
            if criterion.name != BASELINE and mean is not None and baseline is not None:
                gain = mean - baseline
            rows.append(MeasuredRow(criterion, cells, mean, gain))
        return rows

    @cached_property
    def seed_pools(self) -> SeedPools:
        return SeedPools(self.pools, self.judge, self.settings)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return [self.seed_pools.compare(each) for each in self.criteria if self.has_targets]

    @cached_property
    def finding(self) -> str:
        return finding(self.comparisons)

    @cached_property
    def r0_curves(self) -> list[Curve]:
        with_r0 = [each for each in self.criteria if each.variation_column and self.has_targets]
        return [self.seed_pools.r0_curve(each) for each in with_r0]

    @cached_property
    def pool_size_curves(self) -> list[Curve]:
        return [self.seed_pools.pool_size_curve(each) for each in self.criteria if self.has_targets]

    @cached_property
    def spreads(self) -> dict[str, PoolSpread]:
        return {
            target: PoolSpread(
                int(pool.runs.max()) + 1,
                None if target == NO_TARGET else spread(self.judge.accuracies(pool)),
                spread(100 * pool["val_acc"].astype(float)),
            )
            for target, pool in self.pools.items()
        }

    @cached_property
    def by_algorithm(self) -> list[AlgorithmTable]:
        return algorithm_tables(self.pools, self.criteria, self.table.study, self.settings)

    @cached_property
    def recipe(self) -> list[RecipeRow]:
        return recipe_rows(self.pools, self.table.study)

    def _cells(self, criterion: Criterion) -> dict[str, Cell]:
        return {target: self._cell(target, criterion) for target in self.pools}

    def _cell(self, target: str, criterion: Criterion) -> Cell:
        pool = self.pools[target]
        accuracies = self.judge.accuracies(pool)

        def known(accuracy: float) -> float | None:
            return float(accuracy) if target != NO_TARGET and math.isfinite(accuracy) else None

        if criterion.name == RANDOM:
            return Cell(target, known(accuracies.mean()), None, None, 0)
        choice = pool.choose(criterion, self.settings)
        if choice.position is None:
            return Cell(target, None, None, choice.r0, choice.n_ineligible)
        accuracy, pick = known(accuracies[choice.position]), _pick(pool, choice.position, criterion)
        return Cell(target, accuracy, pick, choice.r0, choice.n_ineligible, choice.n_tied)


def _pick(pool: Pool, position: int, criterion: Criterion) -> Pick:
    value = partial(pool.value, position=position)
    return Pick(
        run=value("run"),
        candidate=value("candidate"),
        step=int(value("step")),
        algorithm=value("algorithm"),
        hparams=json.loads(value("hparams")),
        averaging=value("averaging"),
        draw=int(value("draw")),
        seed=int(value("seed")),
        val_accuracy=100 * float(value("val_acc")) if math.isfinite(value("val_acc")) else None,
        variation=float(value(criterion.variation_column)) if criterion.variation_column else None,
    )


def average(cells: dict[str, Cell], targets: list[str]) -> float | None:
    accuracies = [cells[target].accuracy for target in targets if target in cells]
    known = [accuracy for accuracy in accuracies if accuracy is not None]
    return fmean(known) if known and len(known) == len(targets) else None
