"""Loops that numba compiles. Import it late where a command may need none."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def compiled(function: Callable[..., Any], **changes: Any) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk where that is possible."""
    try:
        return numba.njit(cache=True, **_OPTIONS | changes)(function)
    except RuntimeError:  # Neither the install folder nor the user's cache is writable.
        return numba.njit(**_OPTIONS | changes)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a compiled function: calls in hot loops would pay for counting references."""
    return numba.njit(inline="always", **_OPTIONS)(function)
