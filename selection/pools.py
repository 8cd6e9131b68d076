"""From a candidate table to its pools, and from a pool and a criterion to a target accuracy."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmark.store.candidates import NO_TARGET, CandidateTable
from selection.criteria import RANDOM, Criterion, Pool, Scores
from selection.criteria.builtin import LEAVE_ONE_OUT_COLUMN

_REPORTED_COLUMN = {"whole": "target_acc", "train": "target_train_acc"}
_TWIN_KEYS = ["algorithm", "hparams", "averaging", "seed", "draw", "step", "target"]


def pickable(table: CandidateTable) -> pd.DataFrame:
    """A run that held out a second domain serves leave-one-out, and is never picked itself."""
    return table.rows if table.rows.empty else table.rows[table.rows["held_out"] == ""]


def candidates_of(table: CandidateTable) -> pd.DataFrame:
    """The rows that can be picked, with `leave_one_out_acc` where the table has runs for it."""
    rows, candidates = table.rows, pickable(table)
    if len(candidates) == len(rows) or "held_out_acc" not in rows:
        return candidates
    twins = rows[rows["held_out"] != ""]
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
class Judge:
    """Looks up the target accuracy, in percent, after a criterion has chosen."""

    reported_split: str

    def accuracies(self, pool: Pool) -> np.ndarray:
        return 100 * pool.hidden[_REPORTED_COLUMN[self.reported_split]].astype(float)

    def accuracy(self, pool: Pool, criterion: Criterion, scores: Scores) -> float:
        """Of the pick under these scores; NaN where no candidate is eligible."""
        if criterion.name == RANDOM:
            return float(self.accuracies(pool).mean())
        ranking = pool.ranking(scores)
        return float(self.accuracies(pool)[ranking[0]]) if len(ranking) else math.nan
