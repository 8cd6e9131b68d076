"""shiftbed's Python calls. This folder is installed as the top-level package `shiftbed`.

`sweep` runs a sweep, `load` opens a deployed model's folder, and `measure` gives features' V and I.
`ShiftClassifier` and `ShiftRegressor` offer a deploy as scikit-learn estimators.
"""

from importlib import import_module
from typing import Any

from sweeps import run as sweep

# These are imported on first use, so that importing shiftbed loads neither numba nor torch.
_MODULES_BY_NAME = {
    "load": "sweeps.deploy.deployed_model",
    "measure": "selection",
    "ShiftClassifier": "sweeps.deploy.estimators",
    "ShiftRegressor": "sweeps.deploy.estimators",
}
__all__ = ["sweep", *_MODULES_BY_NAME]


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'shiftbed' has no attribute '{name}'")
    return getattr(import_module(_MODULES_BY_NAME[name]), name)
