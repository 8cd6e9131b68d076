"""The figures of one study's report. Accuracies are in percent from here on."""

import json
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import pandas as pd

from benchmark.store.candidates import NO_TARGET, CandidateTable
from selection.comparison import Comparison, Curve, SeedPools
from selection.criteria import BASELINE, CRITERIA, RANDOM, Criterion, Pool
from selection.criteria.registry import all_ways
from selection.metrics import ACCURACY, Metric, find_metric
from selection.pools import Judge, candidates_of, pools_of
from selection.published import (
    PublishedFigure,
    PublishedRow,
    protocol_differences,
    published_figures,
    published_rows,
)
from selection.report.algorithms import AlgorithmTable, RecipeRow, algorithm_tables, recipe_rows
from selection.report.finding import finding
from selection.report.forecasts import Forecast, forecasts
from selection.report.options import Options
from selection.statistics import TIE, Spread, spread

_RUN_SETTINGS = ["algorithm", "hparams", "averaging", "draw", "seed", "target", "held_out", "study"]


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
    backbone: str = ""  # where studies are pooled


@dataclass(frozen=True)
class Cell:
    target: str
    accuracy: float | None  # None where none is eligible, or without a target
    pick: Pick | None  # None where none is eligible, and for a random pick's expectation
    r0: float | None
    n_ineligible: int
    n_tied: int = 0
    n_members: int = 0  # of an ensemble
    val_accuracy: float | None = None
    # These two are of the target; without one, of validation.
    is_idle: bool = False  # no better than always answering the sources' commonest class
    unpredicted: list[str] = field(default_factory=list)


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
    has_namesake: bool = False  # another study of the report is on a data set of this name

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.table, self.settings.metric, self.settings.members)

    @property
    def metric(self) -> Metric:
        return find_metric(self.settings.metric, self.table.study.groups)

    @cached_property
    def candidates(self) -> pd.DataFrame:
        return candidates_of(self.table)

    @cached_property
    def pools(self) -> dict[str, Pool]:
        return pools_of(self.candidates, self.table.study.short_names)

    @cached_property
    def criteria(self) -> list[Criterion]:
        """Those asked for that the runs allow."""
        columns = set(self.candidates.columns)
        allowed = {
            name: each
            for name, each in all_ways().items()
            if self.pools
            and columns.issuperset(each.columns)
            and not (each.combines and self.settings.by)
            # Without a target, some have nothing to look at, and one no accuracy to expect.
            and (self.has_targets or (each.access == "none" and name != RANDOM))
        }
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
        settings = rows.columns.intersection(_RUN_SETTINGS)
        return 0 if rows.empty else int(rows.drop_duplicates("run").duplicated(settings).sum())

    @property
    def published(self) -> list[PublishedRow]:
        rows = published_rows(self.table.study) if self.settings.metric == ACCURACY else []
        return [row for row in rows if self.settings.asks_for(row.criterion)]

    @property
    def published_figures(self) -> list[PublishedFigure]:
        return published_figures(self.table.study) if self.settings.metric == ACCURACY else []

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
    def ensembles(self) -> dict[str, dict[str, Any]]:
        """The stored figures of each target's ensemble, from all seeds together."""
        pools = self.pools if self.table.ensembles else {}
        return {name: found for name, pool in pools.items() if (found := self.judge.ensemble(pool))}

    @property
    def majority(self) -> dict[str, float]:
        """On each target, of always answering the sources' commonest class."""
        figures = {name: each.get("majority", math.nan) for name, each in self.ensembles.items()}
        return {name: 100 * value for name, value in figures.items() if math.isfinite(value)}

    @cached_property
    def forecasts(self) -> list[Forecast]:
        has_any = self.has_targets and "target_estimate" in self.candidates
        return forecasts(self.seed_pools, self.judge) if has_any else []

    @cached_property
    def seed_pools(self) -> SeedPools:
        return SeedPools(self.pools, self.judge, self.settings)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return [self.seed_pools.compare(each) for each in self.criteria if self.has_targets]

    @cached_property
    def finding(self) -> str:
        picks = self._cells(CRITERIA[BASELINE]).values() if self.criteria else ()
        if idle := [cell.target for cell in picks if cell.is_idle and cell.target != NO_TARGET]:
            opening = f"For {', '.join(idle)}, Val's pick is no better than one constant answer."
            return f"{opening} {finding(self.comparisons, against_chance=False)}".strip()
        return finding(self.comparisons)

    @cached_property
    def r0_curves(self) -> list[Curve]:
        with_r0 = [each for each in self.criteria if each.variation_column and self.has_targets]
        return [self.seed_pools.r0_curve(each) for each in with_r0]

    @cached_property
    def pool_size_curves(self) -> list[Curve]:
        picking = [each for each in self.criteria if not each.combines and self.has_targets]
        return [self.seed_pools.pool_size_curve(each) for each in picking]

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
        picking = [each for each in self.criteria if not each.combines]
        return algorithm_tables(self.pools, picking, self.judge, self.settings)

    @cached_property
    def recipe(self) -> list[RecipeRow]:
        return recipe_rows(self.pools, self.judge)

    def _cells(self, criterion: Criterion) -> dict[str, Cell]:
        return {target: self.cell(target, criterion) for target in self.pools}

    def cell(self, target: str, criterion: Criterion) -> Cell:
        pool, stored = self.pools[target], self.ensembles.get(target, {})
        accuracies, role = self.judge.accuracies(pool), "val" if target == NO_TARGET else "target"
        if criterion.name == RANDOM:
            return Cell(target, _known(accuracies.mean()), None, None, 0)
        if criterion.combines:
            accuracy = _known(100 * stored.get(criterion.name, math.nan))
            on_validation = _known(100 * stored.get("val", math.nan))
            cell = Cell(
                target, accuracy, None, None, 0, 0, len(self.judge.members(pool)), on_validation
            )
            unpredicted = stored.get("unpredicted", {}).get(criterion.name)
        else:
            choice = pool.choose(criterion, self.settings)
            if (position := choice.position) is None:
                return Cell(target, None, None, choice.r0, choice.n_ineligible)
            accuracy = _known(accuracies[position]) if target != NO_TARGET else None
            pick = _pick(pool, position, criterion)
            cell = Cell(
                target,
                accuracy,
                pick,
                choice.r0,
                choice.n_ineligible,
                choice.n_tied,
                0,
                pick.val_accuracy,
            )
            column = f"{role}_unpredicted"
            unpredicted = pool.value(column, position) if column in pool else None
            unpredicted = pool.hidden[column][position] if column in pool.hidden else unpredicted
        own = cell.val_accuracy if target == NO_TARGET else cell.accuracy
        baseline = 100 * stored.get("val_majority" if target == NO_TARGET else "majority", math.nan)
        return replace(
            cell,
            is_idle=own is not None and own <= baseline + TIE,
            unpredicted=json.loads(unpredicted) if isinstance(unpredicted, str) else [],
        )


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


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
        val_accuracy=_known(100 * value("val_acc")),
        variation=float(value(criterion.variation_column)) if criterion.variation_column else None,
        backbone=value("backbone") if "backbone" in pool else "",
    )


def average(cells: dict[str, Cell], targets: list[str]) -> float | None:
    accuracies = [cells[target].accuracy for target in targets if target in cells]
    known = [accuracy for accuracy in accuracies if accuracy is not None]
    return fmean(known) if known and len(known) == len(targets) else None
