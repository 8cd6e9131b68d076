"""One call's checked input, and the steps that the public functions share.

`Cells` lists the rows of each cell that has at least `min_cell_size` samples. `Moments` are each
feature's range and spread over those cells. A `Smoothing` holds each feature's bandwidth for its
kernel density estimate, as the `estimator` ("per-feature" or "paper") chose it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmark.common.errors import UserError
from selection.variation import grid, inputs
from selection.variation.cells import Cells, domain_pairs, group_into_cells
from selection.variation.columns import ColumnReader
from selection.variation.cpu import CpuBackend
from selection.variation.distances import TOTAL_VARIATION, check_distance, distances_of
from selection.variation.grid import ESTIMATORS, Moments, Smoothing, build_grids

if TYPE_CHECKING:
    from selection.variation.device import DeviceBackend

_LARGEST_VALUE = 1e300  # Differences and sums of larger values could overflow.


def backend_for(matrix: Any, threads: int | None) -> "CpuBackend | DeviceBackend":
    """Return the backend for the matrix's device. `CpuBackend` documents their shared interface."""
    if inputs.is_tensor(matrix) and matrix.device.type != "cpu":
        from selection.variation.device import DeviceBackend

        return DeviceBackend(matrix)
    return CpuBackend(matrix, threads)


class VariationProblem:
    """The validated input of one measurement, with the steps that the public functions share."""

    def __init__(
        self,
        features: Any,
        labels: Any,
        domains: Any,
        estimator: str,
        min_cell_size: int,
        threads: int | None,
        distance: str = TOTAL_VARIATION,
    ) -> None:
        check_distance(distance)
        if estimator not in ESTIMATORS:
            raise UserError(
                f"unknown estimator {estimator!r}; choose {' or '.join(map(repr, ESTIMATORS))}"
            )
        inputs.require_positive_integer(min_cell_size, "min_cell_size")
        if threads is not None:
            inputs.require_positive_integer(threads, "threads")
        matrix, self._feature_names = inputs.read_features(features)
        self.labels = inputs.read_column(labels, "labels", len(matrix))
        self.domains = inputs.read_column(domains, "domains", len(matrix))
        self._estimator = estimator
        self._min_cell_size = min_cell_size
        self._backend = backend_for(matrix, threads)
        self._matrix = matrix
        self._distance = distance

    def cells(self, mask: np.ndarray | None = None) -> Cells:
        """Group the samples into cells. If `mask` is given, only those that it marks are used."""
        return group_into_cells(self.labels, self.domains, self._min_cell_size, mask)

    def moments(self, cells: Cells) -> Moments:
        """Return the cells' moments, after checking that all values are finite and not too big."""
        moments = self._backend.moments(cells.rows, cells.starts)
        magnitudes = np.maximum(-moments.low, moments.high)
        if n_skipped := len(cells.skipped_rows):
            skipped = self._backend.moments(cells.skipped_rows, np.array([0, n_skipped]))
            magnitudes = np.max([magnitudes, -skipped.low, skipped.high], axis=0)
        self._refuse(~np.isfinite(magnitudes), "NaN or infinite values")
        self._refuse(magnitudes > _LARGEST_VALUE, f"values beyond ±{_LARGEST_VALUE}")
        return moments

    def fit(self, cells: Cells) -> Smoothing:
        """Return the bandwidths and limits that the estimator chooses for these cells."""
        return grid.fit_smoothing(self._estimator, self.moments(cells), cells.sizes)

    def compare(
        self,
        cells: Cells,
        smoothing: Smoothing,
        pairs: np.ndarray,
        summarise: Callable[[np.ndarray], Any],
        outputs: int,
    ) -> np.ndarray:
        """Return summaries [outputs, features] of the distances between the given pairs of cells.

        `summarise` maps [features, pairs] to [outputs, features]. It sees a block of features
        at a time, because all the distances together may not fit in memory.

        `pairs` holds indices of cells, and `outputs` is the number of summaries for each feature.
        """
        summaries = np.empty((outputs, len(self._feature_names)))

        def collect(features: Any, distances: np.ndarray) -> None:
            summaries[:, features] = summarise(distances)

        if self._distance != TOTAL_VARIATION:
            matrix = self._matrix.cpu() if inputs.is_tensor(self._matrix) else self._matrix
            reader = ColumnReader(matrix)
            values = np.empty((1, len(cells.rows)))
            for index, bandwidth in enumerate(smoothing.bandwidth):
                reader.read(cells.rows, block := slice(index, index + 1), values)
                feature_distances = distances_of(
                    self._distance, values[0], cells.sizes, bandwidth, pairs
                )
                collect(block, feature_distances[None].astype(np.float32))
            return summaries
        self._backend.compare(cells, build_grids(smoothing), pairs, collect)
        return summaries.clip(0.0, 1.0)

    def variation(self, cells: Cells, smoothing: Smoothing) -> np.ndarray:
        """Return each feature's V: the greatest distance between two cells of one class."""
        return self.compare(cells, smoothing, domain_pairs(cells), lambda tv: tv.max(axis=1), 1)[0]

    def _refuse(self, is_bad: np.ndarray, fault: str) -> None:
        """Raise UserError, naming the first feature for which `is_bad` is true, if there is one."""
        bad = np.flatnonzero(is_bad)
        if len(bad):
            others = f" (and {len(bad) - 1} more)" if len(bad) > 1 else ""
            raise UserError(f"feature {self._feature_names[bad[0]]!r}{others} has {fault}")
