import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmark.common.errors import UserError
from benchmark.common.machine import default_cache_dir
from benchmark.data.dataset import Sample, from_pixels, from_samples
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


def listed(**domains):
    """From (label, group) pairs for each domain. Splitting reads no file."""
    samples = [
        Sample(domain, str(label), f"{index:05d}", "absent.png", group and str(group))
        for domain, pairs in domains.items()
        for index, (label, group) in enumerate(pairs)
    ]
    return from_samples("listed", samples, default_cache_dir())


def own_split(dataset, domain, seed, stratify):
    split, start = split_domains(dataset, seed, stratify)[domain], dataset.rows_of(domain)[0]
    return (split.train - start).tolist(), (split.validation - start).tolist()


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.integers(0, 1000))
def test_stratifying_gives_each_class_its_share(counts, seed):
    dataset = listed(a=[(label, None) for label, n in enumerate(counts) for _ in range(n)])
    (split,) = split_domains(dataset, seed, stratify=True)
    held = np.bincount(dataset.labels[split.validation], minlength=len(counts))
    assert sorted([*split.train, *split.validation]) == list(range(sum(counts)))
    assert held.sum() == sum(counts) // 5
    assert (np.abs(held - np.array(counts) / 5) < 1).all()


@given(st.integers(0, 1000))
def test_a_group_is_on_one_side_in_all_domains(seed):
    patients = {"a": range(1, 200), "b": range(100, 300), "c": range(1, 300, 2)}
    dataset = listed(**{d: [(n, p) for p in some for n in (0, 1)] for d, some in patients.items()})
    splits = split_domains(dataset, seed)
    train = {group for split in splits for group in dataset.groups[split.train]}
    validation = {group for split in splits for group in dataset.groups[split.validation]}
    assert not train & validation
    assert len(train | validation) == 299
    assert 0.1 < len(validation) / 299 < 0.3


@given(st.integers(2, 6), st.integers(0, 1000), st.booleans())
def test_a_few_groups_still_fill_both_sides(count, seed, stratify):
    dataset = listed(a=[(n % 2, 1 + n % count) for n in range(60)])
    (split,) = split_domains(dataset, seed, stratify)
    train, validation = set(dataset.groups[split.train]), set(dataset.groups[split.validation])
    assert train
    assert validation
    assert not train & validation


@given(st.integers(0, 1000))
def test_groups_can_be_stratified(seed):
    dataset = listed(a=[(int(patient > 45), patient) for patient in range(1, 51) for _ in range(4)])
    (split,) = split_domains(dataset, seed, stratify=True)
    assert np.bincount(dataset.labels[split.validation]).tolist() == [36, 4]


@pytest.mark.parametrize(("groups", "stratify"), [(0, False), (0, True), (40, False), (40, True)])
def test_no_domain_moves_anothers_split(groups, stratify):
    source = [(1 + n % 3, 1 + n % groups if groups and n % 7 else None) for n in range(200)]
    first = 100 if stratify else 1
    others = [
        [(n % 2, first + 50 + n if groups else None) for n in range(50)],
        [(n % 5, first + n if groups else None) for n in range(90)],
    ]
    before, after = (own_split(listed(a=other, b=source), 1, 0, stratify) for other in others)
    assert before == after


def test_what_would_part_a_group_is_refused():
    dataset = listed(a=[(0, n) for n in range(1, 100)], b=[(0, 1), (0, 2)])
    with pytest.raises(UserError, match="stratify=false"):
        split_domains(dataset, 0, stratify=True)
    outcomes = set()
    for seed in range(20):
        try:
            a, b = split_domains(dataset, seed)
        except UserError as error:
            outcomes.add("too few groups" in str(error) and "refused")
        else:
            outcomes.add(dataset.groups[b.validation[0]] in dataset.groups[a.validation] and "kept")
    assert outcomes == {"refused", "kept"}
