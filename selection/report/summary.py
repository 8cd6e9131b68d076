"""The figures of one study's report. Accuracies are in percent from here on."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import pandas as pd

from benchmark.store.candidates import NO_TARGET, CandidateTable
from selection.comparison import Comparison, Curve, SeedPools
from selection.criteria import (
    BASELINE,
    CRITERIA,
    RANDOM,
    Criterion,
    Pool,
    Settings,
    applicable_criteria,
)
from selection.criteria.builtin import ORACLE
from selection.pools import Judge, candidates_of, pools_of
from selection.published import PublishedRow, protocol_differences, published_rows
from selection.report.algorithms import AlgorithmTable, RecipeRow, algorithm_tables, recipe_rows
from selection.report.finding import finding
from selection.report.merge import merge_tables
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
    settings: Options
    pools: dict[str, Pool]  # for the targets that have candidates, NO_TARGET last
    criteria: list[Criterion]  # those asked for that the runs allow
    unfinished_targets: set[str]  # Their picks may change when the absent runs finish.
    searched_hparams: dict[str, set[str]]  # by algorithm: those that differ between its runs
    n_repeated_runs: int  # runs with another's settings, as after a change to the training code
    published: list[PublishedRow]
    protocol_differences: list[str]

    @property
    def pool_sizes(self) -> dict[str, int]:
        return {target: len(pool) for target, pool in self.pools.items()}

    @property
    def has_targets(self) -> bool:
        return bool(set(self.pools) - {NO_TARGET})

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
        return SeedPools(self.pools, self._judge, self.settings)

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
                None if target == NO_TARGET else spread(self._judge.accuracies(pool)),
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

    @property
    def _judge(self) -> Judge:
        return Judge(self.table.study.reported_split)

    def _cells(self, criterion: Criterion) -> dict[str, Cell]:
        return {
            target: _cell(target, pool, criterion, self.settings, self._judge)
            for target, pool in self.pools.items()
        }


def summarise_all(tables: Sequence[CandidateTable], settings: Settings) -> list[Summary]:
    """One for each study, with its parts merged."""
    return [summarise(name, table, settings) for name, table in merge_tables(tables).items()]


def summarise(name: str, table: CandidateTable, settings: Settings) -> Summary:
    options = settings if isinstance(settings, Options) else Options(settings.r0)
    study, candidates = table.study, candidates_of(table)
    pools = pools_of(candidates, study.short_names)
    makeup = {target: Counter(pool["algorithm"].tolist()) for target, pool in pools.items()}
    published = published_rows(study)
    return Summary(
        name=name,
        table=table,
        settings=options,
        pools=pools,
        criteria=_criteria(candidates, pools, options),
        unfinished_targets={absence.target for absence in table.absences},
        searched_hparams=_searched_hparams(table.rows),
        n_repeated_runs=_count_repeated_runs(table.rows),
        published=[row for row in published if options.asks_for(row.criterion)],
        protocol_differences=protocol_differences(study, makeup) if published else [],
    )


def _criteria(
    candidates: pd.DataFrame, pools: dict[str, Pool], options: Options
) -> list[Criterion]:
    allowed = {each.name: each for each in applicable_criteria(candidates) if pools}
    if set(pools) == {NO_TARGET}:
        # Without a target, one has nothing to look at and the other no accuracy to expect.
        allowed = {name: each for name, each in allowed.items() if name not in (ORACLE, RANDOM)}
    return [allowed[name] for name in options.criteria or allowed if name in allowed]


def _cell(target: str, pool: Pool, criterion: Criterion, settings: Settings, judge: Judge) -> Cell:
    def known(accuracy: float) -> float | None:
        return float(accuracy) if target != NO_TARGET and math.isfinite(accuracy) else None

    if criterion.name == RANDOM:
        return Cell(target, known(judge.accuracy(pool, criterion, settings)), None, None, 0)
    choice = pool.choose(criterion, settings)
    if choice.position is None:
        return Cell(target, None, None, choice.r0, choice.n_ineligible)
    field = partial(pool.value, position=choice.position)
    pick = Pick(
        run=field("run"),
        candidate=field("candidate"),
        step=int(field("step")),
        algorithm=field("algorithm"),
        hparams=json.loads(field("hparams")),
        averaging=field("averaging"),
        draw=int(field("draw")),
        seed=int(field("seed")),
        val_accuracy=_percent(field("val_acc")),
        variation=float(field(criterion.variation_column)) if criterion.variation_column else None,
    )
    accuracy = known(judge.accuracies(pool)[choice.position])
    return Cell(target, accuracy, pick, choice.r0, choice.n_ineligible, choice.n_tied)


def _percent(fraction: float) -> float | None:
    return 100 * float(fraction) if math.isfinite(fraction) else None


def average(cells: dict[str, Cell], targets: list[str]) -> float | None:
    accuracies = [cells[target].accuracy for target in targets if target in cells]
    known = [accuracy for accuracy in accuracies if accuracy is not None]
    return fmean(known) if known and len(known) == len(targets) else None


def _searched_hparams(rows: pd.DataFrame) -> dict[str, set[str]]:
    if rows.empty:
        return {}
    searched = {}
    for algorithm, texts in rows.groupby("algorithm")["hparams"]:
        first, *others = map(json.loads, texts.unique())
        searched[str(algorithm)] = {
            key for other in others for key in {*first, *other} if first.get(key) != other.get(key)
        }
    return searched


def _count_repeated_runs(rows: pd.DataFrame) -> int:
    return 0 if rows.empty else int(rows.drop_duplicates("run").duplicated(_RUN_SETTINGS).sum())
