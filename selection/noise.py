"""The variation that sampling alone produces, estimated by shuffling the domains."""

from dataclasses import replace
from typing import Any

import numpy as np

from selection.variation.cells import Cells
from selection.variation.inputs import require_positive_integer
from selection.variation.problem import Problem


def noise_floor(
    features: Any,
    labels: Any,
    domains: Any,
    estimator: str = "per-feature",
    *,
    permutations: int = 3,
    min_cell_size: int = 5,
    threads: int | None = None,
) -> np.ndarray:
    """Each feature's variation with the domains shuffled within each class, which keeps every
    cell's size and removes every true shift. Subtract it from `measure(...).variation`.

    It is the mean over `permutations` shuffles, which are seeded: the same input gives the same
    result. The other arguments are those of `measure`.
    """
    require_positive_integer(permutations, "permutations")
    problem = Problem(features, labels, domains, estimator, min_cell_size, threads)
    cells = problem.cells()
    # The legacy generator's stream is frozen, so stored scores outlive NumPy's versions.
    random = np.random.RandomState(0)
    shuffles = (_shuffled(cells, random) for _ in range(permutations))
    return np.mean([problem.variation(each, problem.fit(each)) for each in shuffles], axis=0)


def _shuffled(cells: Cells, random: np.random.RandomState) -> Cells:
    label_of_row = np.repeat(cells.label, cells.sizes)
    rows = cells.rows.copy()
    for label in np.unique(cells.label):
        in_class = label_of_row == label
        rows[in_class] = random.permutation(rows[in_class])
    return replace(cells, rows=rows)
