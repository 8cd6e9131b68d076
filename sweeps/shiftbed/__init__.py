"""shiftbed's Python calls. This folder is installed as the top-level package `shiftbed`."""

from importlib import import_module
from typing import Any

from sweeps import run as sweep

# Loaded on first use, so that importing this waits for neither numba nor torch.
_HOMES = {
    "load": "sweeps.deploy.deployed_model",
    "measure": "selection",
    "ShiftClassifier": "sweeps.deploy.estimators",
    "ShiftRegressor": "sweeps.deploy.estimators",
}
__all__ = ["sweep", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shiftbed' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
