"""Split each domain into training and validation samples. The plain split is DomainBed's.

A domain's split depends only on the seed, its index and its own samples, so the test domain can't
affect a training domain's split. A *group* is a set of related samples, such as one patient's. It
is *stated* if the user's table names it, and is otherwise detected.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from algorithms.common import seed_hash
from algorithms.hyperparameters import Hyperparameters
from benchmark.common.errors import UserError
from benchmark.data.dataset import Dataset

VALIDATION_SHARE = Hyperparameters().holdout_fraction  # DomainBed's default, 0.2
_SEED_RANGE = 2**31  # `seed_hash` returns a number below this.


@dataclass(frozen=True)
class Split:
    """One domain's rows of the data set, in a shuffled order that evaluation keeps."""

    train: np.ndarray
    validation: np.ndarray


def validation_share(hparams: Mapping[str, Any]) -> float:
    return hparams.get("holdout_fraction", VALIDATION_SHARE)


def split_domains(
    dataset: Dataset, seed: int, stratify: bool = False, share: float = VALIDATION_SHARE
) -> list[Split]:
    """Return each domain's split. An official split is used, and groups are kept together.

    `share` is the fraction for validation. An *official* split is one that a public set comes with,
    in `dataset.is_validation`.
    """
    splits = []
    for domain in range(len(dataset.domains)):
        random = np.random.RandomState(seed_hash(seed, domain))
        rows = random.permutation(dataset.rows_of(domain))
        labels = dataset.labels[rows]
        if dataset.is_validation is not None and dataset.is_validation[rows].any():
            is_validation = dataset.is_validation[rows]
        elif dataset.groups is None:
            is_validation = _validation_mask(labels, stratify, share)
        elif not dataset.are_groups_stated:
            is_validation = _mask_by_first_of_group(
                dataset.groups[rows], labels, stratify, share, random
            )
        elif stratify:
            is_validation = _stratified_group_mask(dataset.groups[rows], labels, share)
        else:
            is_validation = _random_group_mask(dataset.groups[rows], seed, share)
        splits.append(Split(train=rows[~is_validation], validation=rows[is_validation]))
    if dataset.groups is not None:
        _check_groups(dataset.groups, splits, seed, stratify)
    return splits


def _validation_mask(labels: np.ndarray, stratify: bool, share: float) -> np.ndarray:
    """Return the validation mask for samples that are already shuffled."""
    if stratify:
        return _stratified_mask(labels, share)
    return np.arange(len(labels)) < int(share * len(labels))


def _mask_by_first_of_group(
    groups: np.ndarray,
    labels: np.ndarray,
    stratify: bool,
    share: float,
    random: np.random.RandomState,
) -> np.ndarray:
    """Return a validation mask by splitting one sample of each group, which the rest follow."""
    # Shuffled again, since large groups tend to come first.
    first_rows = random.permutation(np.sort(np.unique(groups, return_index=True)[1]))
    is_validation = _validation_mask(labels[first_rows], stratify, share)
    if len(first_rows) > 1 and not is_validation.any():
        is_validation[0] = True
    return np.isin(groups, groups[first_rows[is_validation]])


def _stratified_mask(labels: np.ndarray, share: float) -> np.ndarray:
    """Return a stratified validation mask, with as many samples as the plain split has.

    The classes' quotas are rounded by the largest-remainder method.
    """
    classes, counts = np.unique(labels, return_counts=True)
    exact_share = Fraction(share).limit_denominator(10_000)
    quotas, remainders = np.divmod(counts * exact_share.numerator, exact_share.denominator)
    n_left = max(0, int(share * len(labels)) - quotas.sum())
    # Ties go to the smaller class. A class's only sample comes last, since training needs it.
    quotas[np.lexsort((counts, -remainders, remainders == 0, counts == 1))[:n_left]] += 1
    is_validation = np.zeros(len(labels), bool)
    for label, quota in zip(classes, quotas, strict=True):
        is_validation[np.flatnonzero(labels == label)[:quota]] = True
    return is_validation


def _random_group_mask(groups: np.ndarray, seed: int, share: float) -> np.ndarray:
    """Return a validation mask that draws each group's side from the seed and its name.

    Nothing else enters the draw, so all domains agree on a group's side.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    draws = np.array([seed_hash(seed, "group", name) for name in names.tolist()]) / _SEED_RANGE
    is_validation = draws < share
    if len(names) > 1:  # Neither side stays empty.
        is_validation[draws.argmin()] = True
        is_validation[draws.argmax()] = False
    return is_validation[group_of]


def _stratified_group_mask(groups: np.ndarray, labels: np.ndarray, share: float) -> np.ndarray:
    """Return a stratified validation mask of whole groups, chosen greedily.

    In the shuffled order, it takes each group that brings the classes nearer to their share.
    """
    _, first_rows, group_of = np.unique(groups, return_index=True, return_inverse=True)
    _, class_of, counts = np.unique(labels, return_inverse=True, return_counts=True)
    classes_by_group = np.split(
        class_of[np.argsort(group_of)], np.cumsum(np.bincount(group_of))[:-1]
    )
    # This is how many samples of each class validation still lacks.
    shortfall = share * counts
    improvements = np.zeros(len(classes_by_group))
    for group in np.argsort(first_rows):
        new_shortfall = shortfall - np.bincount(classes_by_group[group], minlength=len(counts))
        improvements[group] = ((shortfall**2 - new_shortfall**2) / counts).sum()
        if improvements[group] > 0:
            shortfall = new_shortfall
    is_validation = improvements > 0
    if len(classes_by_group) > 1:
        is_validation[improvements.argmax()] = True
    return is_validation[group_of]


def _check_groups(groups: np.ndarray, splits: list[Split], seed: int, stratify: bool) -> None:
    """Refuse splits that could be fixed only by letting one domain affect another's split."""
    train = [np.unique(groups[split.train]) for split in splits]
    validation = [np.unique(groups[split.validation]) for split in splits]
    if stratify and sum(map(len, train + validation)) > len(np.unique(groups)):
        raise UserError(
            "Some groups have images in several domains. Stratifying them would let one domain's "
            "labels move another's split, so set stratify=false."
        )
    if len(np.intersect1d(np.concatenate(train), np.concatenate(validation))):
        raise UserError(
            f"With seed {seed}, a domain has too few groups to fill both training and validation "
            "without training on a group that another domain uses for validation. Add groups to "
            "the smallest domain, or choose other seeds."
        )
