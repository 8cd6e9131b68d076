"""The CPU backend: blocks of features, shared among threads that run the compiled loops.

No feature's arithmetic depends on its block or its thread, so neither do the results.
A *block* is a slice of consecutive features. `grid.py` explains the smoothing and its constants.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmark.common.machine import usable_cores
from selection.variation import kernels
from selection.variation.cells import Cells
from selection.variation.columns import ColumnReader
from selection.variation.grid import KERNEL, RADIUS, WINDOW, DensityGrids, Moments, close_gaps

_MAX_FEATURES_PER_BLOCK = 32  # One cache line of float16.
_MAX_BYTES_PER_BLOCK = 32 * 2**20
_SCRATCH_BYTES = 512 * 2**20  # For all threads together.
# The compiled convolution takes the Gaussian's weights, or taps, in groups of a fixed size.
_PADDED_KERNEL = np.pad(KERNEL, (0, -len(KERNEL) % kernels.TAPS_AT_ONCE))

Collect = Callable[[Any, np.ndarray], None]  # takes feature indices, distances [features, pairs]
_Work = Callable[[slice, np.ndarray], None]  # takes a block and its values [features, rows]


class CpuBackend:
    """Computes the statistics behind V and I from a `matrix` [samples, features]."""

    def __init__(self, matrix: Any, threads: int | None) -> None:
        self._reader = ColumnReader(matrix)
        self._n_features = matrix.shape[1]
        self._threads = threads or usable_cores()

    def moments(self, rows: np.ndarray, starts: np.ndarray) -> Moments:
        """Return each feature's moments over the cells `rows[starts[c]:starts[c + 1]]`.

        A feature that contains NaN gets NaN as its minimum and maximum.
        """
        moment_rows = np.empty((4, self._n_features))

        def work(block: slice, values: np.ndarray) -> None:
            low, high = values.min(axis=1), values.max(axis=1)
            magnitude = np.maximum(np.maximum(-low, high), np.finfo(float).tiny)
            # The two rows are `within_std` and `padded_std`. Scaling by `magnitude` avoids
            # overflow.
            deviations = np.empty((2, len(values)))
            kernels.standard_deviations(values, starts, magnitude, deviations)
            moment_rows[0, block] = low
            moment_rows[1, block] = high
            moment_rows[2:, block] = deviations

        self._run_in_threads(work, rows)
        return Moments(*moment_rows)

    def compare(
        self, cells: Cells, grids: DensityGrids, pairs: np.ndarray, collect: Collect
    ) -> None:
        """Compute the distances between pairs of cells, and pass each block's to `collect`.

        `pairs` is [pairs, 2], of indices into `cells`. A distance is the total variation between
        the two cells' smoothed densities.
        """
        grid_rows = np.stack(grids, axis=1)
        is_wide = grids.is_wide

        def work(block: slice, values: np.ndarray) -> None:
            block_grids = grid_rows[block]
            # A wide grid is too long for one `WINDOW`. Its values become positions on a shorter
            # one, so its origin, scale and span are replaced.
            for wide in np.flatnonzero(is_wide[block]):
                values[wide] = close_gaps(values[wide], grids.scale[block][wide])
                block_grids[wide, :3] = 0.0, 1.0, values[wide].max()
            distances = np.empty((len(values), len(pairs)), np.float32)
            kernels.total_variations(
                values,
                cells.starts,
                block_grids,
                _PADDED_KERNEL,
                RADIUS,
                WINDOW,
                pairs,
                _aligned_floats(len(cells) * WINDOW),
                distances,
            )
            collect(block, distances)

        scratch_bytes = 4 * len(cells) * WINDOW + 48 * len(cells.rows) * bool(is_wide.any())
        self._run_in_threads(
            work, cells.rows, feature_bytes=8 * len(pairs), thread_bytes=scratch_bytes
        )

    def _run_in_threads(
        self, work: _Work, rows: np.ndarray, feature_bytes: int = 0, thread_bytes: int = 0
    ) -> None:
        """Run `work` on every block, with as many threads as the scratch space allows.

        `feature_bytes` and `thread_bytes` are the extra memory that `work` needs for each feature,
        and for each thread.
        """
        feature_bytes += 8 * len(rows)
        block_width = max(
            1, min(_MAX_FEATURES_PER_BLOCK, _MAX_BYTES_PER_BLOCK // feature_bytes, self._n_features)
        )
        block_starts = range(0, self._n_features, block_width)
        max_threads_in_memory = _SCRATCH_BYTES // (block_width * feature_bytes + thread_bytes)
        threads = max(1, min(self._threads, len(block_starts), max_threads_in_memory))
        thread_state = threading.local()

        def run(first: int) -> None:
            if not hasattr(thread_state, "buffer"):
                thread_state.buffer = np.empty((block_width, len(rows)))
            block = slice(first, min(first + block_width, self._n_features))
            values = thread_state.buffer[: block.stop - first]
            self._reader.read(rows, block, values)
            work(block, values)

        # After Ctrl-C, the pool's `map` cancels the blocks that have not begun.
        with ThreadPoolExecutor(threads) as pool:
            list((pool.map if threads > 1 else map)(run, block_starts))


def _aligned_floats(count: int) -> np.ndarray:
    """Allocate scratch space that starts on a cache line, so that no vector straddles two."""
    spare = np.empty(count + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:count]
