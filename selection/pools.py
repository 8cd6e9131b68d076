"""From a candidate table to its pools, and from a pool and a criterion to a target accuracy."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmark.store.candidates import NO_TARGET, CandidateTable
from selection.criteria import RANDOM, Criterion, Pool, Settings
from selection.criteria.builtin import LEAVE_ONE_OUT_COLUMN
from selection.statistics import rank_correlation

_REPORTED_COLUMN = {"whole": "target_acc", "train": "target_train_acc"}
_TWIN_KEYS = ["algorithm", "hparams", "averaging", "seed", "draw", "step", "target"]


def candidates_of(table: CandidateTable) -> pd.DataFrame:
    """The rows that can be picked, with `leave_one_out_acc` where the table has runs for it.

    A run that held out a second domain serves leave-one-out, and is never picked itself.
    """
    rows = table.rows
    if rows.empty:
        return rows
    is_twin = (rows["held_out"] != "").to_numpy()
    if not is_twin.any():
        return rows
    candidates, twins = rows[~is_twin], rows[is_twin]
    if "held_out_acc" not in rows:
        return candidates
    by_source = twins.groupby([*_TWIN_KEYS, "held_out"])["held_out_acc"].mean()
    found = by_source.groupby(_TWIN_KEYS).agg(["mean", "count"])
    found = found.reindex(pd.MultiIndex.from_frame(candidates[_TWIN_KEYS]))
    n_sources = len(table.study.short_names) - (candidates["target"] != NO_TARGET).to_numpy()
    has_all = found["count"].to_numpy() == n_sources
    return candidates.assign(**{LEAVE_ONE_OUT_COLUMN: np.where(has_all, found["mean"], np.nan)})


def pools_of(candidates: pd.DataFrame, targets: list[str]) -> dict[str, Pool]:
    """For the targets that have candidates, in their order, with NO_TARGET last."""
    if candidates.empty:
        return {}
    found = Pool.of(candidates).split("target")
    return {target: found[target] for target in [*targets, NO_TARGET] if target in found}


@dataclass(frozen=True)
class Outcome:
    """What a criterion achieves in one pool. NaN where there is no such figure."""

    accuracy: float
    regret: float  # the pool's best accuracy less the pick's
    rank_correlation: float  # of the scores with the accuracies


@dataclass(frozen=True)
class Judge:
    """Looks up the target accuracy, in percent, after a criterion has chosen."""

    reported_split: str

    def accuracies(self, pool: Pool) -> np.ndarray:
        return 100 * pool.hidden[_REPORTED_COLUMN[self.reported_split]].astype(float)

    def accuracy(self, pool: Pool, criterion: Criterion, settings: Settings) -> float:
        if criterion.name == RANDOM:
            return float(self.accuracies(pool).mean())
        position = pool.choose(criterion, settings).position
        return math.nan if position is None else float(self.accuracies(pool)[position])

    def outcome(self, pool: Pool, criterion: Criterion, settings: Settings) -> Outcome:
        accuracies = self.accuracies(pool)
        accuracy = correlation = math.nan
        if criterion.name == RANDOM:
            accuracy = float(accuracies.mean())
        elif len(ranking := pool.ranking(scores := pool.score(criterion, settings))):
            accuracy = float(accuracies[ranking[0]])
            correlation = rank_correlation(scores.values, accuracies)
        return Outcome(accuracy, float(np.fmax.reduce(accuracies)) - accuracy, correlation)
