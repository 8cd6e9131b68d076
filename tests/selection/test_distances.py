import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import norm, wasserstein_distance

from benchmark.common.errors import UserError
from selection import measure
from selection.variation.distances import DISTANCES, register_distance

LINE = np.linspace(-15, 25, 8001)
BY_SCIPY = {
    "wasserstein": lambda p, q, unit: wasserstein_distance(LINE, LINE, p, q) / unit,
    "jensen-shannon": lambda p, q, unit: jensenshannon(p + 1e-200, q + 1e-200, base=2),
}


def samples(seed):
    random, (labels, domains) = np.random.default_rng(seed), np.divmod(np.arange(240) % 6, 3)
    shifts = random.normal(size=(2, 3, 2))[labels, domains]
    return np.maximum(random.normal(size=(240, 2)) + shifts, [-np.inf, 0]), labels, domains


@pytest.mark.parametrize("name", BY_SCIPY)
@pytest.mark.parametrize("seed", range(3))
def test_a_distance_is_scipys_between_the_kernel_densities(name, seed):
    features, labels, domains = samples(seed)
    found = measure(features, labels, domains, distance=name)
    for values, bandwidth, variation, informativeness in zip(
        features.T, found.bandwidth, found.variation, found.informativeness, strict=True
    ):
        cells = [
            [
                norm.pdf(LINE[:, None], values[(labels == y) & (domains == e)], bandwidth).mean(1)
                for e in range(3)
            ]
            for y in range(2)
        ]
        across = [BY_SCIPY[name](x[e], x[e - 1], values.std()) for x in cells for e in range(3)]
        apart = [BY_SCIPY[name](*pair, values.std()) for pair in zip(*cells, strict=True)]
        assert [variation, informativeness] == pytest.approx([max(across), min(apart)], abs=3e-3)


def test_a_users_distance_gets_the_same_densities(monkeypatch):
    monkeypatch.setitem(DISTANCES, "mine", None)
    register_distance("mine")(lambda p, q, points: np.abs(p - q).sum(1) / 2)
    own, usual = (measure(*samples(0), distance=name).variation for name in ("mine", "tv"))
    np.testing.assert_allclose(own, usual, atol=3e-3)
    register_distance("mine")(lambda p, q, points: p)
    with pytest.raises(UserError, match="a number for each pair"):
        measure(*samples(0), distance="mine")
