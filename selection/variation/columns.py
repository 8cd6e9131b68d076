"""Reading a few features at a time as float64, whatever the input's type and strides."""

from functools import cache
from typing import Any

import numpy as np

from benchmark.common.compiling import jit
from selection.variation.inputs import is_tensor

# Rows read side by side, so that their cache misses overlap. More would evict each other.
_ROWS_AT_ONCE = 8


class ColumnReader:
    """Reads from an array or a CPU tensor [samples, features], which it never copies whole."""

    def __init__(self, matrix: Any) -> None:
        # Numba has no 16-bit floats, so they are read as integers and looked up.
        self._value_by_bits = None
        if is_tensor(matrix):
            import torch

            if matrix.dtype == torch.bfloat16:
                matrix = matrix.view(torch.int16)
                self._value_by_bits = _bfloat16_values()
            matrix = matrix.numpy(force=True)
        if matrix.dtype == np.float16:
            self._value_by_bits = _float16_values()
        self._matrix = matrix if self._value_by_bits is None else matrix.view(np.uint16)

    def read(self, rows: np.ndarray, block: slice, out: np.ndarray) -> None:
        """Copy these rows of the features in `block` into `out` [features, rows]."""
        source = self._matrix[:, block]
        if self._value_by_bits is None and source.dtype not in (np.float32, np.float64):
            out[:] = source[rows].T
            return
        # Numba compiles once for each layout. A flat view with explicit steps has only one.
        if not source.flags.aligned or min(source.strides) < 0:
            source = source.copy()
        row_step, column_step = (max(stride, 0) // source.itemsize for stride in source.strides)
        length = (source.shape[0] - 1) * row_step + (source.shape[1] - 1) * column_step + 1
        flat = np.lib.stride_tricks.as_strided(
            source, (length,), (source.itemsize,), writeable=False
        )
        _gather(flat, row_step, column_step, rows, self._value_by_bits, out)


@cache
def _float16_values() -> np.ndarray:
    """Return the value of every float16, indexed by its 16 bits."""
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@cache
def _bfloat16_values() -> np.ndarray:
    """Return the value of every bfloat16, indexed by its 16 bits."""
    return (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32)


@jit
def _gather(
    flat: np.ndarray,
    row_step: int,
    column_step: int,
    rows: np.ndarray,
    table: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """Copy the chosen rows into `out` [features, rows], decoding through `table` if given.

    `flat` is the matrix's memory as a vector, and the steps are its strides in elements. `table`
    gives the float that each 16-bit pattern stands for. `jit` compiles this with Numba.
    """
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, len(rows))
        for feature in range(len(out)):
            for sample in range(np.uint64(first), np.uint64(last)):
                value = flat[np.uint64(rows[sample] * row_step + feature * column_step)]
                if table is None:
                    out[feature, sample] = value
                else:
                    out[feature, sample] = table[value]
