"""What a file of features holds, and the names under which its parts are found."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from benchmark.common.errors import UserError

IS_VALIDATION = "is_validation"
PARTS = ("labels", "domains")  # that a table must name
# In rising order of doubt: `label` is preferred to `class`, and both to `y`.
_SPELLINGS = {
    "features": (("features", "feature"), ("embeddings", "embedding", "feats"), ("x",)),
    "labels": (("labels", "label"), ("classes", "class"), ("y",)),
    "domains": (("domains", "domain"), ("environments", "environment", "envs", "env")),
}


@dataclass(frozen=True, eq=False)
class FeatureFile:
    features: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    feature_names: list[str] | None = None
    ids: np.ndarray | None = None  # paths or the like, which tell whether two files hold the same
    is_validation: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Names:
    """The arrays or columns that the user named; None stands for the usual spellings."""

    features: str | None = None
    labels: str | None = None
    domains: str | None = None

    def matches(self, part: str, present: Sequence[str]) -> list[str]:
        given = getattr(self, part)
        if given is not None and given in present:
            return [given]
        for spellings in _SPELLINGS[part] if given is None else [(given.casefold(),)]:
            if found := [name for name in present if name.strip().casefold() in spellings]:
                return found
        return []

    def lacking(self, present: Sequence[str]) -> list[str]:
        return [part for part in PARTS if not self.matches(part, present)]

    def find(self, part: str, present: Sequence[str], kind: str) -> str:
        """`kind` is array or column."""
        found = self.matches(part, present)
        if len(found) > 1:
            raise UserError(f"{listed(found)} could each be the {part}. Choose with --{part}.")
        if not found:
            raise UserError(
                f"There is no {kind} '{getattr(self, part) or part}'; it has {listed(present)}. "
                f"Name the right one with --{part}."
            )
        return found[0]


def listed(names: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:most]) or "none"
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
