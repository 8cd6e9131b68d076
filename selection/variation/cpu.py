"""The CPU backend: blocks of features, shared among threads that run the compiled loops.

No feature's arithmetic depends on its block or its thread, so neither do the results.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmark.common.machine import usable_cores
from selection.variation import kernels
from selection.variation.bandwidth import Moments
from selection.variation.cells import Cells
from selection.variation.columns import ColumnReader
from selection.variation.grid import KERNEL, RADIUS, WINDOW, Grids, close_gaps

_BLOCK_FEATURES = 32  # One cache line of float16.
_BLOCK_BYTES = 32 * 2**20
_SCRATCH_BYTES = 512 * 2**20  # For all threads together.
_PADDED_KERNEL = np.pad(KERNEL, (0, -len(KERNEL) % kernels.TAPS_AT_ONCE))

Collect = Callable[[Any, np.ndarray], None]  # of features, and distances [features, pairs]


class CpuBackend:
    def __init__(self, matrix: Any, threads: int | None) -> None:
        self._reader = ColumnReader(matrix)
        self._features = matrix.shape[1]
        self._threads = threads or usable_cores()

    def magnitudes(self, rows: np.ndarray) -> np.ndarray:
        """Each feature's largest absolute value in these rows; NaN if it has one."""
        largest = np.empty(self._features)

        def work(blocks: Iterator[tuple[slice, np.ndarray]]) -> None:
            for block, values in blocks:
                largest[block] = np.abs(values, out=values).max(axis=1)

        self._share(work, rows)
        return largest

    def moments(self, cells: Cells) -> Moments:
        table = np.empty((4, self._features))

        def work(blocks: Iterator[tuple[slice, np.ndarray]]) -> None:
            for block, values in blocks:
                low, high = values.min(axis=1), values.max(axis=1)
                magnitude = np.maximum(np.maximum(-low, high), np.finfo(float).tiny)
                spreads = np.empty((2, len(values)))
                kernels.spreads(values, cells.starts, magnitude, spreads)
                table[0, block], table[1, block], table[2:, block] = low, high, spreads

        self._share(work, cells.rows)
        return Moments(*table)

    def compare(self, cells: Cells, grids: Grids, pairs: np.ndarray, collect: Collect) -> None:
        """Call `collect` until all features are done."""
        layout, is_wide = np.stack(grids, axis=1), grids.is_wide

        def work(blocks: Iterator[tuple[slice, np.ndarray]]) -> None:
            densities = _aligned_floats(len(cells) * WINDOW)
            for block, values in blocks:
                block_layout = layout[block]
                for wide in np.flatnonzero(is_wide[block]):
                    values[wide] = close_gaps(values[wide], grids.scale[block][wide])
                    block_layout[wide, :3] = 0.0, 1.0, values[wide].max()
                distances = np.empty((len(values), len(pairs)), np.float32)
                kernels.total_variations(
                    values,
                    cells.starts,
                    block_layout,
                    _PADDED_KERNEL,
                    RADIUS,
                    WINDOW,
                    pairs,
                    densities,
                    distances,
                )
                collect(block, distances)

        scratch = 4 * len(cells) * WINDOW + 48 * len(cells.rows) * bool(is_wide.any())
        self._share(work, cells.rows, feature_bytes=8 * len(pairs), thread_bytes=scratch)

    def _share(
        self,
        work: Callable[[Iterator[tuple[slice, np.ndarray]]], None],
        rows: np.ndarray,
        feature_bytes: int = 0,
        thread_bytes: int = 0,
    ) -> None:
        """Run `work` on each thread, feeding it blocks and their values [features, rows]."""
        feature_bytes += 8 * len(rows)
        width = max(1, min(_BLOCK_FEATURES, _BLOCK_BYTES // feature_bytes, self._features))
        firsts = range(0, self._features, width)
        affordable = _SCRATCH_BYTES // (width * feature_bytes + thread_bytes)
        threads = max(1, min(self._threads, len(firsts), affordable))
        waiting = list(reversed(firsts))

        def blocks() -> Iterator[tuple[slice, np.ndarray]]:
            buffer = np.empty((width, len(rows)))
            while True:
                try:
                    first = waiting.pop()
                except IndexError:
                    return
                block = slice(first, min(first + width, self._features))
                values = buffer[: block.stop - first]
                self._reader.read(rows, block, values)
                yield block, values

        if threads == 1:
            work(blocks())
            return
        with ThreadPoolExecutor(threads) as pool:
            try:
                for future in [pool.submit(work, blocks()) for _ in range(threads)]:
                    future.result()
            finally:
                waiting.clear()  # After Ctrl-C, each thread stops at the end of its block.


def _aligned_floats(count: int) -> np.ndarray:
    """Scratch space that starts on a cache line, so that no vector straddles two."""
    spare = np.empty(count + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:count]
