"""The outcome of one check."""

from dataclasses import dataclass, field
from typing import Any, Literal

from benchmark.common.errors import reason_of

REINSTALL = "Install shiftbed again, in a fresh virtual environment."


@dataclass(frozen=True)
class Finding:
    check: str
    state: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""
    figures: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_error(cls, check: str, error: Exception) -> "Finding":
        remedy = REINSTALL
        if "out of memory" in str(error):
            remedy = "End what else uses the GPU, or sweep with a lower hparams.batch_size."
        return cls(check, "failed", reason_of(error), remedy)
