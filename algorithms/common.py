"""The error that users see, and DomainBed's seed function."""

import hashlib
from numbers import Integral


class AlgorithmError(ValueError):
    """An unknown algorithm or a bad hyperparameter. The message names the remedy."""


def seed_hash(*labels: int | str) -> int:
    """Turn labels into a seed as DomainBed does, so that its splits and searches are reproduced."""
    # NumPy's integers print differently from the built-in ones.
    plain = tuple(int(label) if isinstance(label, Integral) else label for label in labels)
    return int(hashlib.md5(str(plain).encode(), usedforsecurity=False).hexdigest(), 16) % 2**31
