"""Small problems that the estimator's tests share."""

import numpy as np

TOLERANCE = 0.002


def variation_and_informativeness(result):
    return np.stack([result.variation, result.informativeness])


def problem(seed=0, features=3, classes=3, domains=3, cell_size=20):
    """Return Gaussian cells of unequal sizes and means, in shuffled rows."""
    rng = np.random.default_rng(seed)
    cells = domains * classes
    sizes = rng.integers(cell_size, 2 * cell_size, cells)
    cell = rng.permutation(np.repeat(np.arange(cells), sizes))
    values = rng.normal(size=(len(cell), features)) + rng.normal(size=(cells, features))[cell] / 2
    return values, cell % classes, cell // classes


# Each maps Gaussian values, and columns of labels and domains, to features.
AWKWARD = {
    "plain": lambda x, y, e: x,
    "dead": lambda x, y, e: 0 * x,
    "constant": lambda x, y, e: 0 * x + 0.1,
    "some dead": lambda x, y, e: x * [0, 1, 1],
    "rectified": lambda x, y, e: np.maximum(x, 0),
    "negative": lambda x, y, e: np.minimum(x, 0),
    "mostly zero": lambda x, y, e: np.maximum(x - 2, 0),
    "one spike": lambda x, y, e: 1.0 * (x == x.max(axis=0)),
    "dead in one domain": lambda x, y, e: np.abs(x) * (e > 0),
    "discrete": lambda x, y, e: np.round(x),
    "heavy tails": lambda x, y, e: 1 / x**3,
    "log-normal": lambda x, y, e: np.exp(4 * x),
    "far from zero": lambda x, y, e: x + 1e6,
    "classes far apart": lambda x, y, e: x + 1e4 * y,
    "domains far apart": lambda x, y, e: x + 1e9 * e,
    "constant in each class": lambda x, y, e: 0 * x + y,
}


def awkward_problem(kind):
    features, labels, domains = problem()
    return AWKWARD[kind](features, labels[:, None], domains[:, None]), labels, domains
