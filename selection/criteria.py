"""Criteria: each scores a pool of candidates from source data, and the greatest score wins."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from benchmark.store.candidates import TARGET_PREFIX
from selection.errors import SelectionError

ACCURACY_WINDOW = 0.1
# Figures this close differ by rounding alone. It matters: where two candidates fill the window,
# the estimated r0 makes their scores equal in exact arithmetic.
_ROUNDING = 1e-12
_TIE_ORDER = ["step", "run", "candidate"]


@dataclass(frozen=True)
class Settings:
    r0: float | None = None  # None: estimate it for each pool

    def __post_init__(self) -> None:
        if self.r0 is not None and not (math.isfinite(self.r0) and self.r0 >= 0):
            raise SelectionError(f"r0 must be a finite number, 0 or more, not {self.r0}.")


@dataclass(frozen=True, eq=False)
class Scores:
    values: np.ndarray  # one for each candidate; NaN where it is not eligible
    r0: float | None = None


@dataclass(frozen=True)
class Criterion:
    name: str
    label: str  # of its row in a report
    meaning: str
    score: Callable[[pd.DataFrame, Settings], Scores]
    columns: tuple[str, ...]  # It applies to the tables that have all of these.
    variation_column: str | None = None
    why_ineligible: str = "the score is not a number"


@dataclass(frozen=True)
class Choice:
    position: int | None  # of the chosen row in the pool; None where no candidate is eligible
    score: float | None
    r0: float | None
    n_ineligible: int


def estimate_r0(accuracy: np.ndarray, variation: np.ndarray) -> float:
    """std(accuracy) / std(variation), over the candidates within 0.1 of the best accuracy."""
    near_best = accuracy >= accuracy.max() - ACCURACY_WINDOW - _ROUNDING
    spread = variation[near_best].std()
    return float(accuracy[near_best].std() / spread) if spread > _ROUNDING else 0.0


def _validation_accuracy(pool: pd.DataFrame, settings: Settings) -> Scores:
    return Scores(pool["val_acc"].to_numpy(float))


def _accuracy_less_variation(column: str, pool: pd.DataFrame, settings: Settings) -> Scores:
    accuracy, variation = pool["val_acc"].to_numpy(float), pool[column].to_numpy(float)
    eligible = np.isfinite(accuracy) & np.isfinite(variation)
    scores = np.full(len(pool), np.nan)
    if not eligible.any():
        return Scores(scores, settings.r0)
    accuracy, variation = accuracy[eligible], variation[eligible]
    r0 = estimate_r0(accuracy, variation) if settings.r0 is None else settings.r0
    scores[eligible] = accuracy - r0 * variation
    return Scores(scores, r0)


def _reading(name: str, label: str, column: str, meaning: str, why_ineligible: str) -> Criterion:
    score = partial(_accuracy_less_variation, column)
    return Criterion(name, label, meaning, score, ("val_acc", column), column, why_ineligible)


BASELINE = "val"
# In the order of a report's rows.
CRITERIA: dict[str, Criterion] = {
    criterion.name: criterion
    for criterion in (
        Criterion(
            BASELINE,
            "Val",
            "the best validation accuracy on the sources",
            _validation_accuracy,
            ("val_acc",),
        ),
        _reading(
            "variation",
            "Ours",
            "v_mean",
            "the best validation accuracy minus r0 times V, the features' mean variation",
            "V is not known",
        ),
        _reading(
            "variation-informative",
            "Ours (informative)",
            "v_informative",
            "V is the mean over informative features only",
            "no feature is informative",
        ),
        _reading(
            "variation-max",
            "Ours (max)",
            "v_max",
            "V is the greatest variation of any feature",
            "V is not known",
        ),
    )
}


def applicable_criteria(rows: pd.DataFrame) -> list[Criterion]:
    return [each for each in CRITERIA.values() if set(each.columns) <= set(rows.columns)]


def without_target(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[[name for name in rows.columns if not name.startswith(TARGET_PREFIX)]]


def choose(
    pool: pd.DataFrame, criterion: Criterion | str, settings: Settings | None = None
) -> Choice:
    """The criterion's pick. Ties go to the earlier step, then to the run's name."""
    if isinstance(criterion, str):
        if criterion not in CRITERIA:
            raise SelectionError(
                f"There is no criterion '{criterion}'. Choose from: {', '.join(CRITERIA)}."
            )
        criterion = CRITERIA[criterion]
    if pool.empty:
        return Choice(None, None, None, 0)
    scores = criterion.score(without_target(pool), settings or Settings())
    eligible = np.isfinite(scores.values)
    n_ineligible = int((~eligible).sum())
    if not eligible.any():
        return Choice(None, None, scores.r0, n_ineligible)
    tied = np.flatnonzero(eligible & (scores.values >= scores.values[eligible].max() - _ROUNDING))
    keys = pool.iloc[tied][_TIE_ORDER].itertuples(index=False, name=None)
    _, position = min(zip(keys, tied, strict=True))
    return Choice(int(position), float(scores.values[position]), scores.r0, n_ineligible)
