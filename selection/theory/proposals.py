"""Directions worth trying in a search for the most varying or the least informative one.

Each function returns [features, directions], in an order that depends on the cells alone, so that
a direction chosen on some samples can be fitted again on more.

A *direction* is a unit vector in feature space. A *class shift* is the difference between one
class's means in two domains.
"""

from itertools import combinations

import numpy as np

# Added to the covariance, in units of a feature's variance: from Fisher's direction to nearly
# the plain difference of means, which is the better guess when samples are few.
_SHRINKAGES = (1e-4, 0.1, 1.0, 100.0)
# Two domains' spreads are compared along only this many principal axes, those of most variance.
_LEADING_COMPONENTS = 64
_MAX_CLASS_SHIFTS = 64
# So many are proposed for each domain.
_N_UNINFORMATIVE_DIRECTIONS = 4


class CellGeometry:
    """The cells' means, and the principal axes of the samples around those means.

    `sizes` [domains, classes] counts each cell's samples. `means` [domains, classes, axes] is in
    the coordinates of those axes, after each feature is divided by its within-cell deviation.
    """

    def __init__(self, features: np.ndarray, cell_of: np.ndarray, shape: tuple[int, int]) -> None:
        """Fit to the features. `cell_of` is each row's index in a [domains, classes] `shape`."""
        residuals = features.astype(np.float64)
        means = np.zeros((shape[0] * shape[1], features.shape[1]))
        for cell in np.unique(cell_of):
            rows = cell_of == cell
            means[cell] = residuals[rows].mean(axis=0)
            residuals[rows] -= means[cell]
        spread = np.sqrt(np.einsum("ij,ij->j", residuals, residuals) / len(residuals))
        self._scale = np.where(spread > 1e-9 * np.abs(means).max(axis=0), spread, 1.0)
        residuals /= self._scale
        variances, self._axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        self._variances = np.maximum(variances, 0)
        self.sizes = np.bincount(cell_of, minlength=len(means)).reshape(shape)
        self.means = ((means / self._scale) @ self._axes).reshape(*shape, -1)
        self._leading = residuals @ self._axes[:, -_LEADING_COMPONENTS:]
        self._domain_of = cell_of // shape[1]

    def variances(self, shrinkage: float = _SHRINKAGES[0]) -> np.ndarray:
        """Return the within-cell variance along each axis, ascending, plus the shrinkage."""
        return self._variances + shrinkage

    def leading_covariance(self, domain: int) -> np.ndarray:
        """Return one domain's within-cell covariance along the leading principal axes."""
        rows = self._leading[self._domain_of == domain]
        return rows.T @ rows / max(len(rows), 1)

    def to_feature_space(self, along_axes: np.ndarray) -> np.ndarray:
        """Convert [directions, principal axes] to unit vectors [features, directions]."""
        return normalise_columns(self._axes @ along_axes.T / self._scale[:, None])


def normalise_columns(directions: np.ndarray) -> np.ndarray:
    """Scale each column to unit length. A column of zeros becomes a constant unit vector."""
    lengths = np.linalg.norm(directions, axis=0)
    return np.where(
        lengths > 0, directions / np.where(lengths > 0, lengths, 1), len(directions) ** -0.5
    )


def largest_class_shifts(geometry: CellGeometry) -> list[tuple[int, int, int]]:
    """Return (domain, domain, class) for the means furthest apart, capped to bound the cost."""
    shifts = []
    for one, other in combinations(range(len(geometry.sizes)), 2):
        differences = geometry.means[one] - geometry.means[other]
        distances = (differences**2 / geometry.variances(1.0)).sum(axis=1)
        distance_of_one_sample = (geometry.variances() / geometry.variances(1.0)).sum()
        for label in np.flatnonzero(geometry.sizes[one] * geometry.sizes[other]):
            distance_by_chance = distance_of_one_sample * (
                1 / geometry.sizes[one, label] + 1 / geometry.sizes[other, label]
            )
            shifts.append((distance_by_chance - distances[label], (one, other, int(label))))
    return [shift for _, shift in sorted(shifts)[:_MAX_CLASS_SHIFTS]]


def propose_shifting_directions(
    geometry: CellGeometry, class_shifts: list[tuple[int, int, int]]
) -> np.ndarray:
    """Propose directions in which two domains differ: in one class's mean, all means, or spread."""
    means = geometry.means
    sizes = geometry.sizes
    differences = [means[one, label] - means[other, label] for one, other, label in class_shifts]
    spread_directions = []
    for one, other in combinations(range(len(sizes)), 2):
        # A class weighs as the inverse variance of the difference between its two means.
        class_weights = sizes[one] * sizes[other] / np.maximum(sizes[one] + sizes[other], 1)
        differences.append(class_weights @ (means[one] - means[other]))
        spread_directions += _unequal_spreads(geometry, one, other)
    mean_directions = [np.array(differences) / geometry.variances(each) for each in _SHRINKAGES]
    return geometry.to_feature_space(np.concatenate([*mean_directions, spread_directions]))


def _unequal_spreads(geometry: CellGeometry, one: int, other: int) -> list[np.ndarray]:
    """Return the directions in which each of two domains' variance most exceeds the other's."""
    change = geometry.leading_covariance(one) - geometry.leading_covariance(other)
    deviation = np.sqrt(geometry.variances()[-len(change) :])
    _, vectors = np.linalg.eigh(change / np.outer(deviation, deviation))
    padding = (len(geometry.variances()) - len(change), 0)
    return [np.pad(vectors[:, end] / deviation, padding) for end in (0, -1)]


def propose_uninformative_directions(geometry: CellGeometry) -> np.ndarray:
    """Propose, for each domain, the leading axes with the class-mean differences projected out."""
    deviation = np.sqrt(geometry.variances())
    n_axes = len(deviation)
    leading_axes = np.eye(n_axes)[-_N_UNINFORMATIVE_DIRECTIONS:]
    directions = []
    for means, sizes in zip(geometry.means, geometry.sizes, strict=True):
        class_means = means[sizes > 0] / deviation if sizes.any() else np.zeros((1, n_axes))
        _, _, class_axes = np.linalg.svd(
            class_means - class_means.mean(axis=0), full_matrices=False
        )
        class_axes = class_axes[: min(len(class_means), n_axes) - 1]
        directions.append((leading_axes - leading_axes @ class_axes.T @ class_axes) / deviation)
    return geometry.to_feature_space(np.concatenate(directions))
