"""What a criterion is given, and what it gives back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from benchmark.common.errors import UserError

# Figures this close differ by rounding alone. It matters: where two candidates fill the window,
# the estimated r0 makes their scores equal in exact arithmetic.
ROUNDING = 1e-12
Access = Literal["none", "inputs", "labels"]


class Columns(Protocol):
    """What every criterion's `score` takes: a DataFrame of candidates, or a `Pool`."""

    def __getitem__(self, column: str, /) -> Any: ...

    def __len__(self) -> int: ...


@dataclass(frozen=True)
class Settings:
    r0: float | None = None  # None: estimate it for each pool

    def __post_init__(self) -> None:
        if self.r0 is not None and not (math.isfinite(self.r0) and self.r0 >= 0):
            raise UserError(f"r0 must be a finite number, 0 or more, not {self.r0}.")


@dataclass(frozen=True, eq=False)
class Scores:
    values: np.ndarray  # one for each candidate; NaN where it is not eligible
    r0: float | None = None


class ColumnRule(partial[Scores]):
    """A score of any `Columns`. A report scores thousands of pools, too many to make DataFrames."""


def _of_frame(score: Callable[[Any, Settings], Scores], pool: Any, settings: Settings) -> Scores:
    return score(pool if isinstance(pool, pd.DataFrame) else pool.sources, settings)


@dataclass(frozen=True)
class Criterion:
    name: str
    label: str  # of its row in a report
    meaning: str
    score: Callable[[Any, Settings], Scores]  # Any but a ColumnRule is handed a DataFrame.
    columns: tuple[str, ...]  # It applies to the tables that have all of these.
    variation_column: str | None = None
    # Empty where passing over candidates is the rule itself, and needs no note.
    why_ineligible: str = "the score is not a number"
    access: Access = "none"  # what it reads of the target
    combines: bool = False  # The best of the eligible answer together, and none is the pick.

    def __post_init__(self) -> None:
        if not isinstance(self.score, ColumnRule):
            object.__setattr__(self, "score", ColumnRule(_of_frame, self.score))


@dataclass(frozen=True)
class Choice:
    position: int | None  # of the chosen row in the pool; None where no candidate is eligible
    score: float | None
    r0: float | None
    n_ineligible: int
    n_tied: int = 0  # other candidates with the same score
