"""What a report can be asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmark.common.errors import UserError
from selection.criteria import Settings
from selection.criteria.registry import find_way
from selection.metrics import ACCURACY
from selection.statistics import Estimate

GROUPINGS = ("algorithm",)
ERRORS = ("standard", "domainbed")
USUAL_BASELINE = "ERM"


@dataclass(frozen=True)
class Options(Settings):
    criteria: Sequence[str] = ()  # empty: all that the runs allow
    by: str | None = None
    error: str = "standard"  # what follows a "±"
    curves: bool = False  # Also lay out the results by r0 and by pool size.
    brief: bool = False  # Lay out only the answer, the first table and the cautions.
    metric: str = ACCURACY
    members: int | None = None  # the most in an ensemble; None: by the kind of input
    pool: bool = False  # Choose among all the studies of one data set.
    summary: bool = False  # By algorithm, with a column for each data set.
    baseline: str | None = None  # the algorithm that the others are paired with
    thumbnails: bool = True  # Show the images that a sweep kept for its page.

    def __post_init__(self) -> None:
        super().__post_init__()
        names = [self.criteria] if isinstance(self.criteria, str) else self.criteria
        object.__setattr__(self, "criteria", tuple(dict.fromkeys(names)))
        for name in self.criteria:
            find_way(name)
        if self.members is not None and self.members < 1:
            raise UserError(f"members must be at least 1, not {self.members}.")
        if self.by not in (None, *GROUPINGS):
            raise UserError(f"A report can be by {' or '.join(GROUPINGS)}, not '{self.by}'.")
        if self.error not in ERRORS:
            raise UserError(f"error must be {' or '.join(ERRORS)}, not '{self.error}'.")

    def asks_for(self, criterion: str) -> bool:
        return not self.criteria or criterion in self.criteria

    def is_baseline(self, *names: str) -> bool:
        return (self.baseline or USUAL_BASELINE).lower() in map(str.lower, names)

    def error_of(self, figure: Estimate) -> float | None:
        return figure.domainbed_error if self.error == "domainbed" else figure.standard_error
