"""DomainBed's way to turn labels into seeds, so that its splits and searches carry over."""

import hashlib
from numbers import Integral


def seed_hash(*labels: int | str) -> int:
    # NumPy's integers print differently from the built-in ones.
    plain = tuple(int(label) if isinstance(label, Integral) else label for label in labels)
    return int(hashlib.md5(str(plain).encode(), usedforsecurity=False).hexdigest(), 16) % 2**31
