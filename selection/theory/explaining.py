"""Why a model varies: which classes and domains differ, and how two of its features look."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from selection.theory.models import ModelFeatures
from selection.variation import measure, variation_by_pair

_MAX_CLASSES_DRAWN = 7
_N_GRID_POINTS = 160
# If no feature is informative, this share of the most informative ones stands in.
_FALLBACK_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Densities:
    """One feature's estimated density in each class and domain, for plotting."""

    feature: str
    variation: float
    informativeness: float
    grid: np.ndarray  # the feature's values at which the densities are given
    by_class: dict[Any, dict[Any, np.ndarray]]  # then by domain; the most varying class first


@dataclass(frozen=True, eq=False)
class Explanation:
    """The most and least varying informative features, and the distances between domains."""

    most: Densities
    least: Densities
    delta: float  # the least I of an informative feature
    any_informative: bool  # If False, `most` and `least` come from the most informative tenth.
    domains: list[Any]
    unseen: list[Any]  # the domains that are not sources
    classes: list[Any]
    domain_pairs: list[tuple[Any, Any]]
    distances: np.ndarray  # [classes, pairs of sources]: the mean over features, or NaN


def explain_variation(
    model: ModelFeatures, delta: float, estimator: str, min_cell_size: int = 5
) -> Explanation:
    """Find the features, classes and pairs of domains behind a model's variation.

    Everything is chosen from the sources. An unseen domain only adds its densities.
    """
    sources = model.sources  # the (features, labels, domains) of the sources' samples
    measured = measure(*sources, estimator, min_cell_size=min_cell_size)
    # `pairs.distances` is [features, classes, pairs of domains], and V is a feature's greatest.
    pairs = variation_by_pair(*sources, estimator, min_cell_size=min_cell_size)
    informative = np.flatnonzero(measured.informativeness >= delta)
    any_informative = bool(len(informative))
    if not any_informative:
        ranked = np.argsort(-measured.informativeness, kind="stable")
        informative = ranked[: max(2, int(_FALLBACK_SHARE * len(ranked)))]

    # Each has its distinct values as `names`, and each sample's index among them as `codes`.
    labels = model.samples.codes_of("labels")
    domains = model.samples.codes_of("domains")

    def densities(feature: int) -> Densities:
        values = model.samples.features[:, feature].astype(np.float64)
        edges, grid, kernel = _kernel_smoother(values, measured.bandwidth[feature])
        variation_by_class = np.nan_to_num(pairs.distances[feature], nan=-1).max(axis=1)
        order = np.argsort(-variation_by_class, kind="stable")[:_MAX_CLASSES_DRAWN]
        by_class: dict[Any, dict] = {
            pairs.classes[position]: {} for position in order if variation_by_class[position] >= 0
        }
        for label, curves in by_class.items():
            in_class = labels.codes == labels.names.index(label)
            for code, domain in enumerate(domains.names):
                cell = values[in_class & (domains.codes == code)]
                if len(cell) >= min_cell_size:
                    curves[domain] = kernel @ np.histogram(cell, edges)[0] / len(cell)
        scores = measured.variation[feature], measured.informativeness[feature]
        return Densities(model.feature_name(feature), *scores, grid, by_class)

    variation = measured.variation[informative]
    return Explanation(
        most=densities(informative[variation.argmax()]),
        least=densities(informative[variation.argmin()]),
        delta=delta,
        any_informative=any_informative,
        domains=domains.names,
        unseen=model.unseen,
        classes=pairs.classes,
        domain_pairs=pairs.domain_pairs,
        distances=pairs.distances.mean(axis=0),
    )


def _kernel_smoother(
    values: np.ndarray, bandwidth: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return bin edges, bin centres, and the matrix that smooths bin frequencies into a density."""
    # A far outlier must not squeeze the rest into one pixel.
    low, high = np.quantile(values, [0.001, 0.999])
    margin = 3 * bandwidth or 0.1 * (high - low) or 1.0
    edges = np.linspace(low - margin, high + margin, _N_GRID_POINTS + 1)
    grid = (edges[:-1] + edges[1:]) / 2
    width = max(bandwidth, (edges[1] - edges[0]) / 2)
    kernel = np.exp(-0.5 * ((grid[:, None] - grid) / width) ** 2) / (width * np.sqrt(2 * np.pi))
    return edges, grid, kernel
