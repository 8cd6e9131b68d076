"""Decorators that compile loops with numba. Import this lazily if a command may not need it."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
# The "numpy" error model lets a division by zero give infinity or NaN. The fastmath flags allow
# regrouping ("reassoc"), fused multiply-adds ("contract") and ignoring the sign of zero ("nsz").
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk where that is possible."""
    try:
        return numba.njit(cache=True, **_OPTIONS | options)(function)
    except RuntimeError:  # Neither the install folder nor the user's cache is writable.
        return numba.njit(**_OPTIONS | options)(function)


def jit_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper into its callers, as a call in a hot loop pays for reference counting."""
    return numba.njit(inline="always", **_OPTIONS)(function)
