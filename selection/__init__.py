"""Choosing a model from source data alone: estimators, criteria, theory and reports."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that a report waits for neither numba nor torch.
_HOMES = {
    "Measurement": "selection.variation",
    "SelectionError": "selection.errors",
    "measure": "selection.variation",
    "rank_modules": "selection.modules",
    "noise_floor": "selection.noise",
}
__all__ = ["Measurement", "SelectionError", "measure", "noise_floor", "rank_modules"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'selection' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
