import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from benchmark.data.dataset import from_pixels
from benchmark.data.split import split_domains


def blank(*sizes):
    parts = [(np.zeros((n, 1, 1, 1), np.uint8), np.arange(n) % 2) for n in sizes]
    names = [f"d{index}" for index in range(len(sizes))]
    return from_pixels("blank", names, names, ["x", "y"], parts)


def test_the_split_is_domainbeds():
    (split,) = split_domains(blank(2048), seed=0)
    assert len(split.validation) == 409
    assert split.validation[:5].tolist() == [548, 677, 1997, 977, 1553]


@given(st.lists(st.integers(1, 200), min_size=1, max_size=4), st.integers(0, 1000))
def test_each_domain_is_parted_with_nothing_lost_or_shared(sizes, seed):
    dataset = blank(*sizes)
    for domain, split in enumerate(split_domains(dataset, seed)):
        assert sorted([*split.train, *split.validation]) == dataset.rows_of(domain).tolist()
        assert len(split.validation) == sizes[domain] // 5
