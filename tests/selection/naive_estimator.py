"""The definitions as direct float64 kernel sums: slow, and the oracle for the fast path.

It shares no code with the fast path, and doesn't check its input.
"""

from itertools import combinations
from typing import Any

import numpy as np

_REACH = 6  # Bandwidths from a sample, beyond which its kernel is negligible.
_POINTS_PER_BANDWIDTH = 24
_TERMS_AT_ONCE = 2**20


def naive_measure(
    features: Any,
    labels: Any,
    domains: Any,
    estimator: str = "per-feature",
    *,
    min_cell_size: int = 5,
    unseen: Any = (),
    grid_points: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return variation and informativeness, each [d], over all the domains.

    The domains in `unseen` have no say in the bandwidth. `grid_points` asks for one even grid
    over the range, as in the authors' code, instead of a fine one around the samples.
    """
    features = np.asarray(features, dtype=np.float64)
    labels, domains = np.asarray(labels), np.asarray(domains)
    cells = {}
    for domain in np.unique(domains).tolist():
        for label in np.unique(labels).tolist():
            members = features[(domains == domain) & (labels == label)]
            if len(members) >= min_cell_size:
                cells[domain, label] = members
    sources = [members for (domain, _), members in cells.items() if domain not in unseen]
    bandwidths, lower, upper = _fit(sources, estimator)
    lower = min(lower, *(members.min() for members in cells.values()))
    upper = max(upper, *(members.max() for members in cells.values()))

    results = []
    for feature, bandwidth in enumerate(bandwidths):
        samples = [members[:, feature] for members in cells.values()]
        masses = _masses(samples, bandwidth, lower, upper, grid_points)
        results.append(_summarise(dict(zip(cells, masses, strict=True))))
    variation, informativeness = np.transpose(results)
    return variation, informativeness


def _fit(cells: list[np.ndarray], estimator: str) -> tuple[np.ndarray, float, float]:
    sizes = [len(cell) for cell in cells]
    if estimator == "per-feature":
        # The shift makes a constant cell's variance exactly 0.
        variance = sum(len(cell) * (cell - cell[0]).var(axis=0) for cell in cells) / sum(sizes)
        return 1.06 * np.sqrt(variance) * np.median(sizes) ** -0.2, -np.inf, np.inf
    padded = np.stack([np.pad(cell, [(0, max(sizes) - len(cell)), (0, 0)]) for cell in cells])
    bandwidth = 1.06 * (padded - padded[:, :1]).std(axis=1, ddof=1).mean() * max(sizes) ** -0.2
    return np.full(padded.shape[2], bandwidth), padded.min(), padded.max()


def _masses(
    samples: list[np.ndarray], bandwidth: float, lower: float, upper: float, points: int | None
) -> list[np.ndarray]:
    """Return each cell's probability in each slice of the line, by the midpoint rule."""
    values = np.unique(np.concatenate(samples))
    if bandwidth == 0:
        return [(values == cell[0]).astype(float) for cell in samples]

    reach = _REACH * bandwidth
    if points and np.isfinite(lower):
        stretches = [(lower, upper)]
    else:
        clusters = np.split(
            values, [] if points else np.flatnonzero(np.diff(values) > 2 * reach) + 1
        )
        stretches = [(max(lower, run[0] - reach), min(upper, run[-1] + reach)) for run in clusters]
    middles, widths = [], []
    for start, stop in stretches:
        count = points or int((stop - start) / bandwidth * _POINTS_PER_BANDWIDTH) + 1
        middles.append(start + (np.arange(count) + 0.5) * (stop - start) / count)
        widths.append(np.full(count, (stop - start) / count))
    grid, width = np.concatenate(middles), np.concatenate(widths)
    return [_density(cell, bandwidth, grid) * width for cell in samples]


def _density(cell: np.ndarray, bandwidth: float, grid: np.ndarray) -> np.ndarray:
    pieces = np.array_split(grid, len(grid) * len(cell) // _TERMS_AT_ONCE + 1)
    sums = [np.exp(-0.5 * ((piece[:, None] - cell) / bandwidth) ** 2).sum(1) for piece in pieces]
    return np.concatenate(sums) / (len(cell) * bandwidth * np.sqrt(2 * np.pi))


def _summarise(masses: dict[tuple[Any, Any], np.ndarray]) -> tuple[float, float]:
    variation = 0.0
    least: dict[tuple[Any, Any], float] = {}
    for one, other in combinations(masses, 2):
        same_domain, same_class = one[0] == other[0], one[1] == other[1]
        if not same_domain and not same_class:
            continue
        distance = 0.5 * np.abs(masses[one] - masses[other]).sum()
        if same_class:
            variation = max(variation, distance)
        else:
            classes = one[1], other[1]
            least[classes] = min(least.get(classes, np.inf), distance)
    return variation, sum(least.values()) / max(len(least), 1)
