"""A study's evaluation: a long table, with an outcome for each method, site and seed.

Scores are in the unit that reports show, which for a fraction is percent. NaN is not known.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from benchmark.common.errors import UserError
from benchmark.store.candidates import LACK_COLUMN, CandidateTable
from benchmark.store.naming import NO_TARGET
from benchmark.store.studies import scoring_key
from selection.criteria import BASELINE, RANDOM, Pool, Settings
from selection.criteria.builtin import LEAVE_ONE_OUT_COLUMN
from selection.criteria.pool import Access
from selection.evaluation.merge import versions_apart
from selection.evaluation.narrowing import without_soups
from selection.evaluation.rounds import Progress, whole_rounds
from selection.methods import (
    ADAPTED,
    ENSEMBLE,
    ENSEMBLES,
    PLAIN_ENSEMBLE,
    SOUPS,
    Ensemble,
    Members,
    Method,
    Soup,
    all_methods,
    find_method,
)
from selection.metrics import ACCURACY, Metric
from selection.predictions.columns import ranked_by
from selection.predictions.ensembles import ensemble_key
from selection.statistics import Estimate

ERRORS = ("standard", "domainbed")
VAL = find_method(BASELINE)
_REPORTED_COLUMN = {"whole": "target_acc", "train": "target_train_acc"}
# A probe's members share one pass through the backbone, and fine-tuned ones take one each.
_MANY_MEMBERS, _FEW_MEMBERS = 40, 5
_TWIN_KEYS = ["algorithm", "hparams", "averaging", "seed", "draw", "step", "target"]


@dataclass(frozen=True)
class EvaluationSettings(Settings):
    criteria: Sequence[str] = ()  # the methods; empty for all that the runs allow
    metric: str = ACCURACY
    pool: bool = False  # Choose among all the studies of one data set.
    baseline: str | None = None  # the algorithm or the method that the others are paired with
    algorithms: Sequence[str] = ()  # the only ones whose runs count
    exclude: Sequence[str] = ()
    seeds: Sequence[int] = ()
    error: str = "standard"  # what follows a "±"
    # Then a candidate's twins are the runs that have other targets. They trained on its own
    # target, which a benchmark can't allow.
    is_for_deploying: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        names = [self.criteria] if isinstance(self.criteria, str) else self.criteria
        object.__setattr__(self, "criteria", tuple({find_method(x).name: 0 for x in names}))
        if self.error not in ERRORS:
            raise UserError(f"error must be {' or '.join(ERRORS)}, not '{self.error}'.")

    @property
    def baseline_method(self) -> Method | None:
        return all_methods().get(self.baseline or "")

    @property
    def baseline_algorithm(self) -> str | None:
        return None if self.baseline_method else self.baseline

    def asks_for(self, criterion: str) -> bool:
        return not self.criteria or criterion in self.criteria

    def error_of(self, figure: Estimate) -> float | None:
        return figure.domainbed_error if self.error == "domainbed" else figure.standard_error


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a method took from one pool, and how that did."""

    method: Method
    target: str
    seed: int | None  # None for all seeds together, as the paper pools them
    members: Members
    score: float = math.nan  # on the target
    on_validation: float = math.nan
    # Plain accuracy on the whole target in percent, before adapting, and its label-free estimate.
    accuracy: float = math.nan
    estimate: float = math.nan
    unpredicted: str = "[]"  # classes, as JSON; of the target, or without one, of validation
    n_members: int = 0  # of an ensemble or a soup

    @cached_property
    def pick(self) -> Any:
        """The candidate's row, without the target's columns, where one was picked."""
        is_one = len(self.members.pool) and not self.n_members and self.method.name != RANDOM
        return self.members.pool.first() if is_one else None

    @property
    def unpredicted_classes(self) -> list[str]:
        return json.loads(self.unpredicted)


@dataclass(frozen=True, eq=False)
class Evaluation:
    name: str
    table: CandidateTable  # ranked by the metric
    metric: Metric
    settings: EvaluationSettings
    pools: dict[str, Pool]  # by target, with NO_TARGET last
    progress: Progress | None = None  # of an unfinished study
    soups: Pool | None = None  # They are in no other pool.
    _outcomes: dict[tuple, Outcome] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, name: str, table: CandidateTable, metric: Metric, settings: EvaluationSettings
    ) -> "Evaluation":
        table, soups = without_soups(ranked_by(table, metric))
        table, progress = whole_rounds(table)
        table = versions_apart(table)
        found = {} if table.rows.empty else Pool.of(_candidates_of(table, settings)).split("target")
        pools = {x: found[x] for x in [*table.study.short_names, NO_TARGET] if x in found}
        usual = _FEW_MEMBERS if "pixels" in table.study.inputs else _MANY_MEMBERS
        settings = replace(settings, metric=metric.name, members=settings.members or usual)
        return cls(name, table, metric, settings, pools, progress, _made_of(soups, table))

    def among(self, narrow: Callable[[Pool], Pool]) -> "Evaluation":
        """The same, with only a part of each pool."""
        pools = {target: part for target, pool in self.pools.items() if len(part := narrow(pool))}
        return replace(self, pools=pools)

    @cached_property
    def sites(self) -> list[str]:
        """The targets that have candidates."""
        return [target for target in self.pools if target != NO_TARGET]

    @cached_property
    def planned_targets(self) -> list[str]:
        planned = {*self.sites, *(absence.target for absence in self.table.absences)}
        return [name for name in self.table.study.short_names if name in planned]

    @cached_property
    def targets(self) -> list[str]:
        """A table's columns: every domain that could be held out."""
        study = self.table.study
        sources = study.protocol.get("sources", ())
        return [x for x in study.short_names if x in self.planned_targets or x not in sources]

    def n_missing(self, *targets: str) -> int:
        """Planned runs that these targets lack. Their picks may yet change."""
        return sum(absence.target in targets for absence in self.table.absences)

    @cached_property
    def seed_pools(self) -> dict[tuple[str, int], Pool]:
        by_seed = {site: self.pools[site].split("seed") for site in self.sites}
        return {(site, seed): x for site, pools in by_seed.items() for seed, x in pools.items()}

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({seed for _, seed in self.seed_pools})

    def access(self, method: Method) -> Access:
        return (
            "inputs" if self.table.study.reads_inputs and method.access == "none" else method.access
        )

    def allows(self, method: Method) -> bool:
        pool = self.soups if isinstance(method, Soup) else next(iter(self.pools.values()), None)
        has_columns = pool is not None and all(
            x in pool or x in pool.hidden for x in method.columns
        )
        if method.adapts and self.table.study.is_regression:
            return False
        # Without a target, some have nothing to look at, and one no score to expect.
        return has_columns and bool(
            self.sites or (method.access == "none" and method.name != RANDOM)
        )

    @cached_property
    def methods(self) -> list[Method]:
        """Those asked for that the runs allow."""
        known = all_methods()
        return list(filter(self.allows, (known[x] for x in self.settings.criteria or known)))

    @property
    def picking_methods(self) -> list[Method]:
        """These can be scored on any part of a pool, since they need no predictions."""
        return [method for method in self.methods if not isinstance(method, Ensemble | Soup)]

    def all_members(self) -> Iterator[Members]:
        """Of every ensemble in every pool."""
        for pool in [*self.pools.values(), *self.seed_pools.values()]:
            for method in ENSEMBLES.values():
                if all(column in pool for column in method.columns):
                    yield method.members(pool, self.settings)

    def on_target(self, pool: Pool) -> np.ndarray:
        """Each candidate's score."""
        column = pool.hidden[_REPORTED_COLUMN[self.table.study.reported_split]]
        return self.metric.sign * self.metric.scale * column.astype(float)

    def on_validation(self, pool: Pool) -> np.ndarray:
        return self.metric.sign * self.metric.scale * pool["val_acc"].astype(float)

    def outcome(self, method: Method, target: str, seed: int | None = None) -> Outcome:
        if (key := (method.name, target, seed)) not in self._outcomes:
            pool = self.pools[target] if seed is None else self.seed_pools[target, seed]
            if isinstance(method, Soup) and (soups := self.soups):
                pool = soups.where(
                    (soups["target"] == target) & np.isin(soups["seed"], pool["seed"])
                )
            members = method.members(pool, self.settings)
            if method.name == RANDOM:
                figures: dict[str, Any] = {"score": float(self.on_target(pool).mean())}
            elif isinstance(method, Ensemble):
                figures = self._of_ensemble(members, ADAPTED if method.adapts else ENSEMBLE)
            else:
                figures = self._of_pick(members.pool, "val" if target == NO_TARGET else "target")
            self._outcomes[key] = Outcome(method, target, seed, members, **figures)
        return self._outcomes[key]

    def _of_pick(self, pick: Pool, side: str) -> dict[str, Any]:
        if not len(pick):
            return {}
        unpredicted = pick.first_value(f"{side}_unpredicted")
        mixed = pick.first_value("soup_members")
        return {
            "n_members": len(json.loads(mixed)) if isinstance(mixed, str) else 0,
            "score": float(self.on_target(pick)[0]),
            "on_validation": float(self.on_validation(pick)[0]),
            "accuracy": 100 * pick.first_value("target_accuracy"),
            "estimate": 100 * pick.first_value("target_estimate"),
            "unpredicted": unpredicted if isinstance(unpredicted, str) else "[]",
        }

    def _of_ensemble(self, members: Members, form: str) -> dict[str, Any]:
        stored = self._stored(members)
        return {
            "score": self.metric.scale * stored.get(form, math.nan),
            "on_validation": self.metric.scale * stored.get("val", math.nan),
            "accuracy": 100 * stored.get("accuracy", math.nan),
            "estimate": 100 * stored.get("estimate", math.nan),
            "unpredicted": stored.get("unpredicted", {}).get(form, "[]"),
            "n_members": len(members.pool),
        }

    def _stored(self, members: Members) -> dict[str, Any]:
        return self.table.ensembles.get(ensemble_key(members, self.metric, self.table.study), {})

    @cached_property
    def pool_facts(self) -> dict[str, dict[str, Any]]:
        """By target, where predictions gave them: the majority class, and why none was adapted."""
        pools = {target: pool for target, pool in self.pools.items() if LACK_COLUMN in pool}
        found = {x: self._stored(PLAIN_ENSEMBLE.members(pools[x], self.settings)) for x in pools}
        return {target: facts for target, facts in found.items() if facts}

    def majority(self, target: str) -> float:
        """The score of always answering the sources' commonest class."""
        name = "val_majority" if target == NO_TARGET else "majority"
        return self.metric.scale * self.pool_facts.get(target, {}).get(name, math.nan)

    def each(self, figure: Callable[[str, int], float]) -> np.ndarray:
        """[seeds, sites], of any figure of a site and a seed. NaN where the seed lacks the site."""
        figures = np.full((len(self.seeds), len(self.sites)), np.nan)
        for site, seed in self.seed_pools:
            figures[self.seeds.index(seed), self.sites.index(site)] = figure(site, seed)
        return figures

    def scores(self, method: Method) -> np.ndarray:
        """[seeds, sites]"""
        return self.each(lambda site, seed: self.outcome(method, site, seed).score)

    def gains(self, method: Method, against: Method = VAL) -> np.ndarray:
        """[seeds, sites]. Above 0 is better, whichever way the metric runs."""
        return self.metric.sign * (self.scores(method) - self.scores(against))


def _made_of(soups: pd.DataFrame, table: CandidateTable) -> Pool | None:
    """The soups that the table's runs and scores would give again."""
    if soups.empty or table.rows.empty:
        return None
    pools = table.pickable.groupby(["target", "seed"])["run"].agg(set)

    def is_current(soup: Any) -> bool:
        runs = pools.get((soup.target, soup.seed), set())
        reads_v = SOUPS[soup.soup].order != BASELINE
        is_of_these = set(json.loads(soup.soup_offered)) <= runs <= set(json.loads(soup.soup_pool))
        return is_of_these and not (reads_v and soup.soup_scoring != scoring_key(table.scoring))

    kept = list(map(is_current, soups.itertuples()))
    return Pool.of(soups[kept]) if any(kept) else None


def _candidates_of(table: CandidateTable, settings: EvaluationSettings) -> pd.DataFrame:
    """The rows that can be picked, with `leave_one_out_acc` where the table has runs for it."""
    rows, candidates = table.rows, table.pickable
    if settings.is_for_deploying:
        keys = [candidates[key] for key in _TWIN_KEYS[:-1]]
        own = candidates["target_acc"]
        sums, counts = (
            x.groupby(keys).transform("sum") - x for x in (own.fillna(0), 1 * own.notna())
        )
        return candidates.assign(**{LEAVE_ONE_OUT_COLUMN: sums / counts.where(counts > 0)})
    if len(candidates) == len(rows) or "held_out_acc" not in rows:
        return candidates
    twins = rows[rows["held_out"] != ""]
    keys = [*_TWIN_KEYS, *rows.columns.intersection(["study"])]
    by_source = twins.groupby([*keys, "held_out"])["held_out_acc"].mean()
    found = by_source.groupby(keys).agg(["mean", "count"])
    found = found.reindex(pd.MultiIndex.from_frame(candidates[keys]))
    n_sources = len(table.study.short_names) - (candidates["target"] != NO_TARGET).to_numpy()
    has_all = found["count"].to_numpy() == n_sources
    return candidates.assign(**{LEAVE_ONE_OUT_COLUMN: np.where(has_all, found["mean"], np.nan)})
