"""The front door: commands, Hydra configs, job lists and launchers."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class _OwnPackages:
    """Our packages have common names, and a user's `benchmark.py` must not stand in for one."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_ours = name in ("algorithms", "benchmark", "selection")
        return PathFinder.find_spec(name, [str(Path(__file__).parents[1])]) if is_ours else None


sys.meta_path.insert(0, _OwnPackages)
