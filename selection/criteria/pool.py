"""A pool of candidates, which keeps the target's figures from criteria and breaks ties."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from benchmark.common.errors import UserError
from benchmark.store.candidates import TARGET_PREFIX
from selection.criteria.base import ROUNDING, Choice, Columns, Criterion, Scores, Settings
from selection.criteria.builtin import ORACLE, ORACLE_COLUMN
from selection.criteria.registry import find_criterion

_ORACLE = find_criterion(ORACLE)
_TIE_ORDER = ["step", "run", "candidate"]


def without_target(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[[name for name in rows.columns if not name.startswith(TARGET_PREFIX)]]


@dataclass(frozen=True, eq=False)
class Pool:
    """Some rows of a table. `pool[column]` and `sources` give their source figures alone."""

    _table: pd.DataFrame  # without the target's columns
    # Its columns, shared by its pools: a report scores thousands, too many to ask pandas each time.
    _arrays: dict[str, np.ndarray]
    _positions: np.ndarray
    hidden: dict[str, np.ndarray]  # the target's columns
    precedence: np.ndarray  # Of equal scores, the lowest of these wins.

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Pool":
        """Ties go to the earlier step, then to the run's name."""
        table, positions = without_target(rows), np.arange(len(rows))
        hidden = {name: rows[name].to_numpy() for name in rows.columns if name not in table}
        keys = [pd.factorize(rows[name], sort=True)[0] for name in _TIE_ORDER if name in rows]
        return cls(table, {}, positions, hidden, _places(positions, *reversed(keys)))

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, column: str) -> np.ndarray:
        return self._column(column)[self._positions]

    def __contains__(self, column: str) -> bool:
        return column in self._table

    def value(self, column: str, position: int) -> Any:
        return self._column(column)[self._positions[position]]

    def _column(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            self._arrays[name] = self._table[name].to_numpy()
        return self._arrays[name]

    @cached_property
    def sources(self) -> pd.DataFrame:
        return self._table.take(self._positions)

    def with_domainbed_ties(self) -> "Pool":
        """The highest draw wins, and then the earliest step."""
        return replace(self, precedence=_places(self.precedence, -self["draw"].astype(int)))

    def take(self, positions: np.ndarray) -> "Pool":
        return replace(
            self,
            _positions=self._positions[positions],
            hidden={name: values[positions] for name, values in self.hidden.items()},
            precedence=self.precedence[positions],
        )

    def split(self, column: str) -> dict:
        """A pool for each value of the column, in the values' order."""
        codes, values = pd.factorize(self[column], sort=True)
        return {
            value: self.take(np.flatnonzero(codes == code))
            for code, value in enumerate(values.tolist())
        }

    @cached_property
    def runs(self) -> np.ndarray:
        """For each candidate, the number of its run, from 0."""
        return pd.factorize(self["run"])[0]

    def score(self, criterion: Criterion, settings: Settings) -> Scores:
        """The built-in oracle alone is shown one of the target's columns."""
        shown: Columns = self
        if criterion is _ORACLE:
            shown = {"is_last": self["is_last"], ORACLE_COLUMN: self.hidden[ORACLE_COLUMN]}
        return criterion.score(shown, settings)

    def ranking(self, scores: Scores) -> np.ndarray:
        """The positions of the eligible candidates, the pick first."""
        eligible = np.flatnonzero(np.isfinite(scores.values))
        if not len(eligible):
            return eligible
        values = scores.values[eligible]
        values = np.minimum(values, values.max() - ROUNDING)
        return eligible[np.lexsort((self.precedence[eligible], -values))]

    def choose(self, criterion: Criterion, settings: Settings) -> Choice:
        scores = self.score(criterion, settings)
        ranking = self.ranking(scores)
        if not len(ranking):
            return Choice(None, None, scores.r0, len(self))
        best = int(ranking[0])
        score = float(scores.values[best])
        n_tied = int((scores.values[ranking[1:]] >= score - ROUNDING).sum())
        return Choice(best, score, scores.r0, len(self) - len(ranking), n_tied)


def _places(*keys: np.ndarray) -> np.ndarray:
    """Each entry's place when sorted by the keys, of which the last counts most."""
    return np.argsort(np.lexsort(keys))


def choose(
    pool: pd.DataFrame, criterion: Criterion | str, settings: Settings | None = None
) -> Choice:
    """The criterion's pick. Ties go to the earlier step, then to the run's name."""
    if isinstance(criterion, str):
        criterion = find_criterion(criterion)
    if pool.empty:
        return Choice(None, None, None, 0)
    if missing := [column for column in criterion.columns if column not in pool]:
        raise UserError(
            f"The criterion '{criterion.name}' needs the column {missing[0]}, which these "
            "candidates lack. Choose another criterion."
        )
    return Pool.of(pool).choose(criterion, settings or Settings())
