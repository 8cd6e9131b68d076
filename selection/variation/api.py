"""The public functions. docs/estimators.md defines what they estimate."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from selection.variation.cells import SkippedCell, class_pairs, domain_pairs
from selection.variation.inputs import require_positive_integer, source_mask
from selection.variation.kernels import mean_of_minima
from selection.variation.problem import VariationProblem


@dataclass(frozen=True, eq=False)
class Measurement:
    """Three float64 arrays with one entry for each feature, and the cells that were left out."""

    variation: np.ndarray
    informativeness: np.ndarray
    bandwidth: np.ndarray  # of the Gaussian kernel that smooths each feature's distribution
    skipped_cells: tuple[SkippedCell, ...]  # those with fewer than `min_cell_size` samples


@dataclass(frozen=True, eq=False)
class PairVariation:
    """Each feature's distance between each pair of domains, within each class.

    `distances` is [features, classes, domain_pairs], with NaN where a cell is absent or skipped.
    """

    distances: np.ndarray
    classes: list[Any]
    domain_pairs: list[tuple[Any, Any]]


def measure(
    features: Any,
    labels: Any,
    domains: Any,
    estimator: str = "per-feature",
    *,
    min_cell_size: int = 5,
    threads: int | None = None,
    distance: str = "tv",
) -> Measurement:
    """Estimate each feature's variation across domains and informativeness about the class.

    Args:
        features: [samples, features], as an array, a DataFrame, nested lists or a tensor.
            A tensor on an accelerator is processed there.
        labels: Each sample's class, as text or a number.
        domains: Each sample's domain. Pass the source domains only.
        estimator: "per-feature" gives each feature its own kernel bandwidth, and "paper" uses one
            for all features, as the paper's code does.
        min_cell_size: A (domain, class) cell with fewer samples takes no part.
        threads: The most CPU threads to use; all usable cores by default. The result is the
            same for any number.
        distance: "tv" (total variation), "wasserstein", "jensen-shannon", or one that you have
            registered.

    Raises:
        UserError: The input is malformed, isn't finite or has nothing to compare.

    >>> labels, domains = [0, 1] * 10, ["a"] * 10 + ["b"] * 10
    >>> features = [[label, domain == "a"] for label, domain in zip(labels, domains)]
    >>> result = measure(features, labels, domains)
    >>> result.variation.round(3), result.informativeness.round(3)
    (array([0., 1.]), array([1., 0.]))
    """
    problem = VariationProblem(
        features, labels, domains, estimator, min_cell_size, threads, distance
    )
    cells = problem.cells()
    smoothing = problem.fit(cells)  # This holds each feature's bandwidth and range.
    across_domains = domain_pairs(cells)
    # The pairs of cells between two consecutive bounds compare the same two classes.
    across_classes, class_bounds = class_pairs(cells)
    n_domain_pairs = len(across_domains)
    class_bounds += n_domain_pairs

    def summarise(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return distances[:, :n_domain_pairs].max(axis=1), mean_of_minima(distances, class_bounds)

    pairs = np.concatenate([across_domains, across_classes])
    # The last argument is the number of arrays that `summarise` returns.
    variation, informativeness = problem.compare(cells, smoothing, pairs, summarise, 2)
    return Measurement(variation, informativeness, smoothing.bandwidth, cells.skipped)


def variation_only(
    features: Any,
    labels: Any,
    domains: Any,
    estimator: str = "per-feature",
    *,
    min_cell_size: int = 5,
    threads: int | None = None,
    distance: str = "tv",
) -> np.ndarray:
    """Return `measure(...).variation`, without computing informativeness."""
    problem = VariationProblem(
        features, labels, domains, estimator, min_cell_size, threads, distance
    )
    cells = problem.cells()
    return problem.variation(cells, problem.fit(cells))


def variation_with_unseen(
    features: Any,
    labels: Any,
    domains: Any,
    unseen: Any,
    estimator: str = "per-feature",
    *,
    min_cell_size: int = 5,
    threads: int | None = None,
    distance: str = "tv",
) -> np.ndarray:
    """Return each feature's variation over all domains, for analysis and never for selection.

    `unseen` lists the values of `domains` that are not sources. They widen the range but do not
    affect the bandwidth. The result is never below the variation over the sources.
    """
    problem = VariationProblem(
        features, labels, domains, estimator, min_cell_size, threads, distance
    )
    source_cells = problem.cells(source_mask(problem.domains, unseen))
    all_cells = problem.cells()
    smoothing = problem.fit(source_cells)
    overall = problem.variation(all_cells, smoothing.widen(problem.moments(all_cells)))
    # A wider range moves the points at which the densities are evaluated, which could put the
    # estimate a little below the sources'.
    return np.maximum(overall, problem.variation(source_cells, smoothing))


def variation_by_pair(
    features: Any,
    labels: Any,
    domains: Any,
    estimator: str = "per-feature",
    *,
    min_cell_size: int = 5,
    threads: int | None = None,
    distance: str = "tv",
) -> PairVariation:
    """Return the distance for each class and pair of domains. Variation is the greatest of them.

    With "paper", the bandwidth and the range depend on all the features given: pass them all
    and index the result, to match `measure`.
    """
    problem = VariationProblem(
        features, labels, domains, estimator, min_cell_size, threads, distance
    )
    cells = problem.cells()
    pairs = domain_pairs(cells)
    by_pair = problem.compare(cells, problem.fit(cells), pairs, np.transpose, len(pairs))

    classes = problem.labels.names
    names = problem.domains.names
    column_of = {pair: position for position, pair in enumerate(combinations(range(len(names)), 2))}
    columns = [column_of[one, other] for one, other in cells.domain[pairs].tolist()]
    distances = np.full((by_pair.shape[1], len(classes), len(column_of)), np.nan)
    distances[:, cells.label[pairs[:, 0]], columns] = by_pair.T
    return PairVariation(distances, classes, list(combinations(names, 2)))


def noise_floor(
    features: Any,
    labels: Any,
    domains: Any,
    estimator: str = "per-feature",
    *,
    permutations: int = 3,
    min_cell_size: int = 5,
    threads: int | None = None,
    distance: str = "tv",
) -> np.ndarray:
    """Return each feature's variation with the domains shuffled within each class.

    Shuffling keeps every cell's size and removes every true shift. Subtract the result from
    `measure(...).variation`.

    It is the mean over `permutations` shuffles, which are seeded: the same input gives the same
    result. The other arguments are those of `measure`.
    """
    require_positive_integer(permutations, "permutations")
    problem = VariationProblem(
        features, labels, domains, estimator, min_cell_size, threads, distance
    )
    cells = problem.cells()
    # The legacy generator's stream is frozen, so stored scores outlive NumPy's versions.
    random = np.random.RandomState(0)
    shuffles = (cells.shuffle_domains(random) for _ in range(permutations))
    return np.mean([problem.variation(each, problem.fit(each)) for each in shuffles], axis=0)
