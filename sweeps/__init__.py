"""The user-facing layer: commands, Hydra configs, job lists and launchers."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


class _OwnPackages:
    """An import hook that always loads our own top-level packages.

    They have common names, and a user's `benchmark.py` must not shadow one.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_ours = name in ("algorithms", "benchmark", "selection")
        return PathFinder.find_spec(name, [str(Path(__file__).parents[1])]) if is_ours else None


sys.meta_path.insert(0, _OwnPackages)


def run(**settings: Any) -> "pd.DataFrame":
    """Run or resume a sweep, and return its candidates: a row for each checkpoint.

    The settings are those of `shiftbed sweep`, as Python values: `seeds=[0, 1]`,
    `hparams={"lr": 1e-3}`. `dataset` may be a DataFrame, and `config_dir` stands for --config-dir.
    """
    from sweeps.python_api import run_from_python

    return run_from_python(settings)
