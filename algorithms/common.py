"""The error that users see, and DomainBed's seed function."""

import hashlib
from numbers import Integral


class AlgorithmError(ValueError):
    """An unknown algorithm or a bad hyperparameter. The message names the remedy."""


def seed_hash(*keys: int | str) -> int:
    """Hash keys to a seed as DomainBed does, so that its splits and searches are reproduced."""
    # NumPy's integers print differently from the built-in ones.
    plain = tuple(int(key) if isinstance(key, Integral) else key for key in keys)
    return int(hashlib.md5(str(plain).encode(), usedforsecurity=False).hexdigest(), 16) % 2**31
