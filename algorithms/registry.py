"""Algorithms by name, or by import path for a user's own."""

import hashlib
import inspect
import pkgutil

from algorithms.base import Algorithm
from algorithms.coral import CORAL
from algorithms.erm import ERM
from algorithms.errors import AlgorithmError
from algorithms.groupdro import GroupDRO
from algorithms.irm import IRM
from algorithms.mixup import Mixup

ALGORITHMS: dict[str, type[Algorithm]] = {
    algorithm.__name__: algorithm for algorithm in (ERM, IRM, GroupDRO, Mixup, CORAL)
}


def canonical_name(name: str) -> str:
    """A built-in name in its own letter case, or an import path with dots alone."""
    if "." in name or ":" in name:
        return name.replace(":", ".")
    for known in ALGORITHMS:
        if known.lower() == name.lower():
            return known
    raise AlgorithmError(
        f"Unknown algorithm '{name}'. Choose from {', '.join(ALGORITHMS)}, "
        "or give your own by its import path, such as my_package.rules.MyRule."
    )


def find_algorithm(name: str) -> type[Algorithm]:
    name = canonical_name(name)
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    try:
        found = pkgutil.resolve_name(":".join(name.rsplit(".", 1)))
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise AlgorithmError(
            f"The algorithm '{name}' can't be imported ({error}). "
            "Check the path, and install its package or add its folder to PYTHONPATH."
        ) from None
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise AlgorithmError(f"'{name}' must be a subclass of algorithms.Algorithm.")
    return found


def source_digest(algorithm: type[Algorithm]) -> str:
    """A hash of the user's modules that define it, so that an edit retrains. Empty for ours."""
    modules = dict.fromkeys(
        inspect.getmodule(ancestor)
        for ancestor in algorithm.__mro__
        if ancestor.__module__.partition(".")[0] not in ("algorithms", "torch", "builtins")
    )
    files = [module.__file__ for module in modules if module and getattr(module, "__file__", None)]
    hashed = hashlib.sha256()
    for file in files:
        with open(str(file), "rb") as source:
            hashed.update(source.read())
    return hashed.hexdigest()[:16] if files else ""
