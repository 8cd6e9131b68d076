"""Find leaks that inflate accuracy: copies and related samples on both sides of a split.

A *split* divides a domain into training and validation samples. The *target* is the test domain,
and the *sources* are the training domains.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from benchmark.common.errors import UserError, join_first_few
from benchmark.data.dataset import Dataset
from benchmark.data.names import append_examples

if TYPE_CHECKING:  # Splitting brings torch, which `shiftbed data` does without.
    from benchmark.data.split import Split

_N_EXAMPLES = 2


def find_leaks(dataset: Dataset, splits: Sequence[Sequence["Split"]] = ()) -> list[str]:
    """Return warnings of copies and groups that cross domains, splits or labels.

    `splits` has each seed's split of each domain. The counts are those of the worst seed.
    """
    hashes = dataset.content_hashes()
    labels = dataset.labels
    domain_ids = dataset.domain_ids
    domains = dataset.domains
    name_of = dataset.name_of
    noun = f"{dataset.noun}s"
    up_to = "up to " if len(splits) > 1 else ""

    def format_examples(keys: np.ndarray, rows: np.ndarray, sides: np.ndarray) -> str:
        """Name a few pairs of samples that share a key and differ in `sides`."""
        first_rows = rows[np.sort(np.unique(keys[rows], return_index=True)[1])[:_N_EXAMPLES]]
        others = [((keys == keys[row]) & (sides != sides[row])).argmax() for row in first_rows]
        return "; ".join(
            f"{name_of(a)} and {name_of(b)}" for a, b in zip(first_rows, others, strict=True)
        )

    def warn_across_domains(keys: np.ndarray, relation: str, remedy: str) -> list[str]:
        """Warn of samples whose key, a content hash or a group, occurs in another domain too.

        `relation` completes "N images ... another domain".
        """
        if not len(rows := rows_on_both_sides(keys, domain_ids)):
            return []
        n_shared = np.bincount(domain_ids[rows])
        sizes = np.bincount(domain_ids)
        n_trained_elsewhere = [
            _count_in_other_training_sets(keys, domain_ids, rows, each) for each in splits
        ]
        counts = [
            f"{n_shared[domain]:,} of {sizes[domain]:,} in '{domains[domain]}'"
            + (
                f" ({up_to}{max(x[domain] for x in n_trained_elsewhere):,} trained on there)"
                if splits
                else ""
            )
            for domain in sorted(np.flatnonzero(n_shared), key=lambda x: -n_shared[x] / sizes[x])
        ]
        return [
            append_examples(
                f"{len(rows):,} {noun} {relation} another domain, which inflates a held-out "
                f"domain's accuracy: {join_first_few(counts)}. {remedy}",
                format_examples(keys, rows, domain_ids),
            )
        ]

    warnings = warn_across_domains(hashes, "have an identical copy in", "Keep each in one domain.")
    if (groups := dataset.groups) is not None:
        warnings += warn_across_domains(
            groups, "share their group with", "Keep a group in one domain."
        )

    # Two samples share this key if they are identical and in the same domain.
    copy_keys = _codes(hashes) * len(domains) + domain_ids
    samples = np.arange(len(hashes))
    if len(rows := rows_on_both_sides(copy_keys, samples)):
        n_leaked, n_validation = max(
            (_count_validation_copies(hashes, each) for each in splits), default=(0, 0)
        )
        effect = "Copies that fall on both sides of the split inflate validation accuracy."
        if n_leaked:
            effect = (
                f"That inflates validation accuracy: {up_to}{n_leaked:,} of {n_validation:,} "
                f"validation {noun} have a copy in training."
            )
        if n_leaked or not splits:
            message = f"{len(rows):,} {noun} have an identical copy in their own domain. {effect}"
            warnings.append(append_examples(message, format_examples(copy_keys, rows, samples)))
    if len(rows := rows_on_both_sides(hashes, labels)):
        message = (
            f"{len(rows):,} {noun} have an identical copy under another label, so no model can get "
            "them all right. Fix the labels, or remove them."
        )
        warnings.append(append_examples(message, format_examples(hashes, rows, labels)))
    return warnings


def check_target_is_unseen(dataset: Dataset, target: int, sources: Sequence[int]) -> None:
    """Refuse a target that is mostly copies from the sources, as it measures memorisation."""
    hashes = dataset.content_hashes()
    ids = dataset.domain_ids
    target_hashes = hashes[ids == target]
    count = np.isin(target_hashes, hashes[np.isin(ids, sources)]).sum()
    if count > len(target_hashes) / 2:
        origins = np.intersect1d(ids[np.isin(hashes, target_hashes)], sources)
        raise UserError(
            f"{count:,} of the {len(target_hashes):,} {dataset.noun}s of "
            f"'{dataset.domains[target]}' are copies from "
            f"{join_first_few(dataset.domains[x] for x in origins)}, so it is not an unseen "
            "domain. Remove the copies, or leave one of the two out of both sources=[…] and "
            "targets=[…]."
        )


def rows_on_both_sides(keys: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return the rows whose key occurs with more than one value of `sides`."""
    _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
    is_on_several_sides = np.zeros(len(first_rows), bool)
    is_on_several_sides[codes[sides != sides[first_rows][codes]]] = True
    return np.flatnonzero(is_on_several_sides[codes])


def _codes(keys: np.ndarray) -> np.ndarray:
    """Number the distinct keys from 0, and return each row's number."""
    return np.unique(keys, return_inverse=True)[1]


def _count_in_other_training_sets(
    keys: np.ndarray, domain_ids: np.ndarray, rows: np.ndarray, splits: Sequence["Split"]
) -> np.ndarray:
    """Count, for each domain, the `rows` whose key is in another domain's training samples."""
    codes = _codes(keys[rows])
    domains = domain_ids[rows]
    is_trained = np.isin(rows, np.concatenate([split.train for split in splits]))
    key_domain_codes = _codes(codes * len(splits) + domains)
    elsewhere = (
        np.bincount(codes, is_trained)[codes]
        > np.bincount(key_domain_codes, is_trained)[key_domain_codes]
    )
    return np.bincount(domains[elsewhere], minlength=len(splits))


def _count_validation_copies(hashes: np.ndarray, splits: Sequence["Split"]) -> tuple[int, int]:
    """Return the number of validation samples with a copy in training, and the total.

    Only copies within the same domain count.
    """
    has_copy = np.concatenate([np.isin(hashes[x.validation], hashes[x.train]) for x in splits])
    return int(has_copy.sum()), len(has_copy)
