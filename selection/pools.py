"""From a candidate table to its pools, and from a pool and a criterion to a target accuracy."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from benchmark.common.files import digest
from benchmark.store.candidates import NO_TARGET, CandidateTable
from selection.criteria import RANDOM, Criterion, Pool, Scores, Settings
from selection.criteria.builtin import COMBINED, ENSEMBLE, LEAVE_ONE_OUT_COLUMN
from selection.metrics import ACCURACY
from selection.unlabelled import ADAPTATION_VERSION

_REPORTED_COLUMN = {"whole": "target_acc", "train": "target_train_acc"}
# A probe's members share one pass through the backbone, and fine-tuned ones take one each.
_MANY_MEMBERS, _FEW_MEMBERS = 40, 5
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
    keys = [*_TWIN_KEYS, *rows.columns.intersection(["study"])]
    by_source = twins.groupby([*keys, "held_out"])["held_out_acc"].mean()
    found = by_source.groupby(keys).agg(["mean", "count"])
    found = found.reindex(pd.MultiIndex.from_frame(candidates[keys]))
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
    """Looks up the target's figure, in percent, after a criterion has chosen."""

    table: CandidateTable  # with the metric in its accuracy columns
    metric: str = ACCURACY
    most_members: int | None = None

    def accuracies(self, pool: Pool) -> np.ndarray:
        return 100 * pool.hidden[_REPORTED_COLUMN[self.table.study.reported_split]].astype(float)

    def accuracy(self, pool: Pool, criterion: Criterion, scores: Scores) -> float:
        """Of the pick under these scores; NaN where no candidate is eligible."""
        if criterion.name == RANDOM:
            return float(self.accuracies(pool).mean())
        if criterion.combines:
            return 100 * self.ensemble(pool).get(criterion.name, math.nan)
        ranking = pool.ranking(scores)
        return float(self.accuracies(pool)[ranking[0]]) if len(ranking) else math.nan

    def members(self, pool: Pool) -> Pool:
        """Of the pool's ensemble, best first."""
        usual = _FEW_MEMBERS if "pixels" in self.table.study.inputs else _MANY_MEMBERS
        ranking = pool.ranking(pool.score(COMBINED[ENSEMBLE], Settings()))
        return pool.take(ranking[: self.most_members or usual])

    def key(self, members: Pool) -> str:
        """The loss tells a run from another training of it."""
        columns = (members[name].tolist() for name in ("run", "candidate", "val_loss"))
        groups = self.table.study.groups.get(self.metric.partition(":")[2])
        return digest([self.metric, groups, ADAPTATION_VERSION, sorted(zip(*columns, strict=True))])

    def ensemble(self, pool: Pool) -> dict[str, Any]:
        """The stored figures of the pool's ensemble, if there are any."""
        return self.table.ensembles.get(self.key(self.members(pool)), {})
