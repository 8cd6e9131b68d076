"""V and I against a loop over KDEpy, and against a direct kernel sum, all on one core."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from selection import measure
from selection.variation import ESTIMATORS
from tests.bench.ceilings import MEMORY
from tests.bench.first_run import RESNET
from tests.bench.harness import Row, apart, keep_to_one_core, timed
from tests.selection.naive_estimator import naive_measure

_GRID_POINTS = 256
_REACH = 5  # bandwidths beyond the samples
_TOLERANCES = {"per-feature": 0.002, "paper": 0.005}


def save_features(place):
    """ResNet-50 embeddings of PACS: three domains as they are, and all dealt into 65 classes."""
    from benchmark.config import TrainingProtocol
    from benchmark.inputs.embedding_cache import cache_embeddings

    dataset, cache_dir = place.pacs(), place.scratch / "fp32" / "cache_dir"  # The probe sweep's.
    cache = cache_embeddings(dataset, TrainingProtocol(RESNET, place.weights), cache_dir, "cpu")
    vectors = cache.vectors.astype(np.float16)
    rows = dataset.domain_ids < 3
    np.savez(place.scratch / "pacs", vectors[rows], dataset.labels[rows], dataset.domain_ids[rows])
    random = np.random.default_rng(0)
    rows = random.permutation(len(dataset))[:9000]
    labels, domains = random.integers(65, size=len(rows)), dataset.domain_ids[rows] % 3
    np.savez(place.scratch / "office", vectors[rows], labels, domains)
    return 0, None


def load(path):
    with np.load(path) as arrays:
        return tuple(arrays.values())


def ours(path, estimator, columns=slice(None)):
    keep_to_one_core()
    features, labels, domains = load(path)
    measure(features[:, :8], labels, domains, estimator)  # loads the compiled kernels
    seconds, result = timed(measure, features[:, columns], labels, domains, estimator, repeats=5)
    return seconds, np.stack([result.variation, result.informativeness])


def kdepy_loop(path, estimator, every):
    from KDEpy import FFTKDE

    keep_to_one_core()
    features, labels, domains = load(path)
    cells = [
        [features[(domains == e) & (labels == y)].astype(float) for y in np.unique(labels)]
        for e in np.unique(domains)
    ]
    flat = [cell for domain in cells for cell in domain]
    sizes = np.array([len(cell) for cell in flat])
    if estimator == "per-feature":
        spread = np.sqrt(sum(len(cell) * cell.var(0) for cell in flat) / sizes.sum())
        bandwidths, limits = 1.06 * spread * np.median(sizes) ** -0.2, (-np.inf, np.inf)
    else:
        padded = (np.pad(cell, [(0, sizes.max() - len(cell)), (0, 0)]) for cell in flat)
        spread = np.mean([cell.std(0, ddof=1) for cell in padded])
        bandwidths = np.full(features.shape[1], 1.06 * spread * sizes.max() ** -0.2)
        limits = (min(features.min(), 0), max(features.max(), 0))
    first, second = np.triu_indices(len(cells[0]), 1)

    def one(j):
        column, reach = features[:, j].astype(float), _REACH * bandwidths[j]
        grid, step = np.linspace(
            column.min() - reach, column.max() + reach, _GRID_POINTS, retstep=True
        )
        kde = FFTKDE(bw=float(bandwidths[j]))
        masses = np.array([[kde.fit(cell[:, j]).evaluate(grid) for cell in each] for each in cells])
        masses *= step * ((grid >= limits[0]) & (grid <= limits[1]))
        variation = max(np.abs(a - b).sum(-1).max() for a, b in combinations(masses, 2)) / 2
        return variation, np.abs(masses[:, first] - masses[:, second]).sum(-1).min(0).mean() / 2

    chosen = range(0, features.shape[1], every)
    seconds, results = timed(lambda: [one(j) for j in chosen])
    return seconds * every, np.transpose(results)


def direct_sum(path, estimator, every):
    keep_to_one_core()
    features, labels, domains = load(path)
    seconds, results = timed(
        lambda: naive_measure(features[:, ::every], labels, domains, estimator, grid_points=10_000)
    )
    return seconds * every, np.stack(results)


def rows(place):
    apart(save_features, place)
    pacs, office = place.scratch / "pacs.npz", place.scratch / "office.npz"
    for path, shape, every in ((pacs, "", 1), (office, ", 65 classes", 32)):
        features = load(path)[0]
        size, limit = "{:,} × {:,}".format(*features.shape), (features.nbytes, MEMORY)
        for estimator in ESTIMATORS:
            work = f"V and I, {size}{shape}, `{estimator}`"
            mine, peer = apart(ours, path, estimator), apart(kdepy_loop, path, estimator, every)
            # The mean, since 256 points are too few for the peer on heavy-tailed features.
            difference = np.abs(mine.answer[:, ::every] - peer.answer).mean()
            yield Row(work, "KDEpy loop", mine, peer, difference, 0.005, *limit)
            if path == pacs:
                peer = apart(direct_sum, path, estimator, 256)
                # On the same few features, because `paper` fits its bandwidth to all it is given.
                few = replace(mine, answer=apart(ours, path, estimator, np.s_[::256]).answer)
                difference = np.abs(few.answer - peer.answer).max()
                yield Row(
                    work, "Direct sum", mine, peer, difference, _TOLERANCES[estimator], *limit
                )
