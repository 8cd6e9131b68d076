"""V^sup and I^inf: the greatest V and the least I over unit directions in feature space.

With many features, some direction separates any two samples. So a direction is searched for on one
half of each cell, and measured on the other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmark.common.errors import UserError
from selection.theory import proposals
from selection.theory.proposals import CellGeometry
from selection.theory.samples import Observations
from selection.variation import measure, noise_floor, variation_only
from selection.variation.problem import VariationProblem

MAX_FEATURES = 8192
_N_PERMUTATIONS = 20  # A noise floor is the mean over this many shuffles.
# Random steps find little in more dimensions than this, and would only fit noise.
_MAX_FEATURES_TO_REFINE = 16
_STEP_SIZES = (1.0, 0.5, 0.25, 0.12, 0.06, 0.03)
_TRIES_PER_STEP_SIZE = 24

_Objective = Callable[[Observations], np.ndarray]  # scores each feature; the search maximises it


@dataclass(frozen=True, eq=False)
class Extreme:
    """The direction that a search found, and the value of V or I along it."""

    value: float  # on the half that the search did not see
    noise_floor: float  # the same direction's mean value there, with the cells shuffled
    direction: np.ndarray  # a unit vector


def variation_sup(
    features: Any, labels: Any, domains: Any, *, min_cell_size: int = 5, seed: int = 0
) -> Extreme:
    """Search for the direction of greatest variation. Up to noise, it bounds V^sup from below."""
    search = _DirectionSearch(features, labels, domains, min_cell_size, seed)
    # Each is (domain, domain, class), for the pairs of cells whose means lie furthest apart.
    shifts = proposals.largest_class_shifts(search.geometry)

    def variation(samples: Observations) -> np.ndarray:
        return variation_only(*samples, min_cell_size=min_cell_size)

    direction = search.best_direction(
        variation, lambda each: proposals.propose_shifting_directions(each, shifts)
    )
    held_out = _project(search.held_out, direction[:, None])
    floor = noise_floor(*held_out, permutations=_N_PERMUTATIONS, min_cell_size=min_cell_size)
    return Extreme(float(variation(held_out)[0]), float(floor[0]), direction)


def informativeness_inf(
    features: Any, labels: Any, domains: Any, *, min_cell_size: int = 5, seed: int = 0
) -> Extreme:
    """Search for the least informative direction. Up to noise, it bounds I^inf from above."""
    search = _DirectionSearch(features, labels, domains, min_cell_size, seed)

    def informativeness(samples: Observations) -> np.ndarray:
        return measure(*samples, min_cell_size=min_cell_size).informativeness

    direction = search.best_direction(
        lambda each: -informativeness(each), proposals.propose_uninformative_directions
    )
    held_out = _project(search.held_out, direction[:, None])
    shuffled = np.repeat(held_out.features, _N_PERMUTATIONS, axis=1)
    for domain in np.unique(held_out.domains):
        rows = held_out.domains == domain
        shuffled[rows] = search.random.permuted(shuffled[rows], axis=0)
    floor = informativeness(held_out._replace(features=shuffled)).mean()
    return Extreme(float(informativeness(held_out)[0]), float(floor), direction)


class _DirectionSearch:
    """A search over directions, which splits each (domain, class) cell in three.

    One quarter proposes directions, another quarter chooses among them, and the remaining half is
    held out to measure the result.
    """

    def __init__(
        self, features: Any, labels: Any, domains: Any, min_cell_size: int, seed: int
    ) -> None:
        given = Observations.of(features, labels, domains)
        if given.features.shape[1] > MAX_FEATURES:
            raise UserError(
                f"The search over directions takes at most {MAX_FEATURES:,} features, not "
                f"{given.features.shape[1]:,}. Reduce them first, by PCA for example."
            )
        # This checks the input, and numbers the classes and domains. None is the count of threads.
        problem = VariationProblem(*given, "per-feature", min_cell_size, None)
        problem.moments(problem.cells())  # This raises the same errors as `measure`.
        self._shape = len(problem.domains.names), len(problem.labels.names)  # of the table of cells
        samples = Observations(given.features, problem.labels.codes, problem.domains.codes)
        cell_of = self._cell_indices(samples)
        is_large = np.bincount(cell_of, minlength=np.prod(self._shape)) >= 4 * min_cell_size
        if is_large.reshape(self._shape).sum(axis=0).max() < 2:
            raise UserError(
                "The search over directions splits each cell in four, so it needs a class with "
                f"{4 * min_cell_size} samples in two domains. Add samples, or lower min_cell_size "
                "(--min-cell-size)."
            )
        self.random = np.random.default_rng(seed)
        order = self.random.permutation(np.flatnonzero(is_large[cell_of]))
        order = order[np.argsort(cell_of[order], kind="stable")]
        self.held_out = samples.rows(order[1::2])
        self._search_half = samples.rows(order[::2])
        self._fitting_quarter = samples.rows(order[::4])
        self._selection_quarter = samples.rows(order[2::4])
        self.geometry = self._geometry(self._fitting_quarter)

    def _cell_indices(self, samples: Observations) -> np.ndarray:
        return samples.domains * self._shape[1] + samples.labels

    def _geometry(self, samples: Observations) -> CellGeometry:
        """Return the cells' means, and the principal axes of the samples around those means."""
        return CellGeometry(samples.features, self._cell_indices(samples), self._shape)

    def best_direction(
        self, objective: _Objective, propose: Callable[[CellGeometry], np.ndarray]
    ) -> np.ndarray:
        """Return the best proposed direction or coordinate axis, refined if features are few.

        `propose` returns directions to try, as [features, directions].
        """
        proposal_scores = objective(_project(self._selection_quarter, propose(self.geometry)))
        n_features = self._search_half.features.shape[1]
        axis = int(objective(self._fitting_quarter).argmax())
        direction = (np.arange(n_features) == axis).astype(float)
        if (
            proposal_scores.max()
            > objective(_project(self._selection_quarter, direction[:, None]))[0]
        ):
            direction = propose(self._geometry(self._search_half))[:, proposal_scores.argmax()]
        return (
            self._refine(direction, objective)
            if 1 < n_features <= _MAX_FEATURES_TO_REFINE
            else direction
        )

    def _refine(self, direction: np.ndarray, objective: _Objective) -> np.ndarray:
        """Improve a direction by a local random search with shrinking steps."""
        spread = self._search_half.features.std(axis=0, dtype=np.float64)
        spread = np.where(spread > 0, spread, 1.0)[:, None]
        for size in _STEP_SIZES:
            steps = size * proposals.normalise_columns(
                self.random.normal(size=(len(spread), _TRIES_PER_STEP_SIZE))
            )
            steps[:, 0] = 0
            nearby = proposals.normalise_columns(
                (proposals.normalise_columns(direction[:, None] * spread) + steps) / spread
            )
            direction = nearby[:, objective(_project(self._search_half, nearby)).argmax()]
        return direction


def _project(samples: Observations, directions: np.ndarray) -> Observations:
    """Project the samples onto the directions [features, directions]."""
    return samples._replace(features=samples.features @ directions)
