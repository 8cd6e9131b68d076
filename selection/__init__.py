"""Choosing a model from source data alone: estimators, criteria, theory and reports."""

from importlib import import_module
from typing import Any

from benchmark.common.errors import UserError

# Each name is imported on first use, so that a report loads neither numba nor torch.
_HOMES = {
    "measure": "selection.variation",
    "rank_modules": "selection.external.modules",
    "noise_floor": "selection.variation",
    "source_features": "selection.predictions.reading",
    "target_predictions": "selection.predictions.reading",
    "training_curves": "selection.curves",
    "validation_predictions": "selection.predictions.reading",
}
__all__ = ["SelectionError", *_HOMES]
SelectionError = UserError


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'selection' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
