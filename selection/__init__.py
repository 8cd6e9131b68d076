"""Choosing a model from source data alone: estimators of V and I, criteria, theory and reports."""

from importlib import import_module
from typing import Any

from benchmark.common.errors import UserError

# Each name is imported on first use, so that a report loads neither numba nor torch.
_MODULE_BY_NAME = {
    "measure": "selection.variation",  # each feature's V and I
    "rank_modules": "selection.external.modules",
    "noise_floor": "selection.variation",  # the V that sampling noise alone gives
    "source_features": "selection.predictions.reading",
    "target_predictions": "selection.predictions.reading",
    "training_curves": "selection.curves",
    "validation_predictions": "selection.predictions.reading",
}
__all__ = ["SelectionError", *_MODULE_BY_NAME]
# This is the public name of the error that any bad input raises.
SelectionError = UserError


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'selection' has no attribute '{name}'")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
