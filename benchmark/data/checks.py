"""Checks of a data set's labels and domains, which raise errors or return warnings.

A parameter `name` is what a message calls the data set, and `noun` what it calls the things that it
counts, such as "image" or "row".
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from benchmark.common.errors import UserError, join_first_few
from benchmark.common.missing_codes import find_missing_codes
from benchmark.data.cards import DatasetCard
from benchmark.data.dataset import Sample
from benchmark.data.groups import is_number
from benchmark.data.names import ColumnNames, is_split, mentions_split, spelling_key

MAX_DOMAINS = 1_000
MAX_CLASSES = 2_000
# Up to this many distinct numbers are taken for classes without any question.
_MAX_NUMERIC_CLASSES = 20
# A class is rare if the largest class is more than this many times its size.
_MAX_IMBALANCE = 10
# These clauses complete "Check that ..." in messages, for each kind of sample.
_LAYOUT_ADVICE = {
    "image": "folders are arranged as DOMAIN/CLASS/IMAGE",
    "row": "columns.label names the class, and columns.domain a site with many rows",
}


def check_size_limits(name: str, n_domains: int, n_classes: int) -> None:
    """Refuse a data set with too many domains or classes."""
    for noun, count, limit in (
        ("domains", n_domains, MAX_DOMAINS),
        ("classes", n_classes, MAX_CLASSES),
    ):
        if count > limit:
            raise UserError(
                f"{name} has {count:,} {noun}, and the limit is {limit:,}. Check that they are not "
                "ids or measurements, or merge some."
            )


def check_task(name: str, counts: Mapping[str, int], task: str) -> None:
    """Refuse labels that look like a regression target, if the user has set no task.

    Many distinct numbers pass as classes only if they count from 0 or 1 and none is rare.

    `counts` has the number of samples with each label. `task` is the user's setting, or "".
    """
    if task or len(counts) <= _MAX_NUMERIC_CLASSES or not all(map(is_number, counts)):
        return
    distinct = set(map(spelling_key, counts))
    are_consecutive = any(distinct == {*map(str, range(x, x + len(distinct)))} for x in (0, 1))
    has_rare_class = _MAX_IMBALANCE * min(counts.values()) < max(counts.values())
    if not are_consecutive or has_rare_class:
        raise UserError(
            f"{name} has {len(counts):,} different numbers as labels, which look like a quantity. "
            "To predict it, set task=regression; or, if they are classes, task=classification "
            "(for deploy, --task)."
        )


def check_numeric_labels(name: str, labels: np.ndarray, names: ColumnNames) -> None:
    """Refuse numeric labels that are all equal, or that hold a code for a missing value.

    Such a code is a number like -9999. `names` holds the `columns.*` settings, and listing the
    label in `columns.keep` accepts it.
    """
    if not np.ptp(labels):
        raise UserError(f"{name} has only the label {labels[0]:g}. Add samples with others.")
    if not names.keeps(names.label) and (codes := find_missing_codes(labels)):
        rows = np.flatnonzero(labels == codes[0])
        raise UserError(
            f"{name} has the label {codes[0]:g} in {len(rows):,} row(s), first in row "
            f"{rows[0] + 1}, far from all other labels. If it stands for a missing value, remove "
            f"those rows; if it is a real label, set columns.keep=[{names.label}]."
        )


def check_classes(name: str, samples: Sequence[Sample], noun: str = "image") -> list[str]:
    """Refuse classes that can't be learnt across domains, and return warnings of odd ones."""
    classes_of: dict[str, set[str]] = defaultdict(set)
    for sample in samples:
        classes_of[sample.domain].add(sample.label)
    classes_of = dict(sorted(classes_of.items()))
    classes = set().union(*classes_of.values())
    _check_shared_classes(name, classes_of, noun)
    if len(classes) < 2:
        raise UserError(f"{name} has only the class '{min(classes)}'. Add a second one.")
    if all(map(is_split, classes)):
        raise UserError(
            f"The classes of {name} would be {join_first_few(sorted(classes))}, which are names of "
            f"splits. Check that {_LAYOUT_ADVICE[noun]}. If these really are the classes, rename "
            "them."
        )
    gaps = [
        f"{domain} has no {join_first_few(sorted(classes - present), 3)}"
        for domain, present in classes_of.items()
        if present != classes
    ]
    gap_warning = f"Some domains lack a class: {join_first_few(gaps, 6, '; ')}."
    return [
        *([gap_warning] if gaps else []),
        *_warn_of_split_names(classes_of, classes),
        *_warn_of_similar_names("classes", classes),
        *_warn_of_similar_names("domains", classes_of),
    ]


def _warn_of_split_names(domains: Iterable[str], classes: Iterable[str]) -> list[str]:
    """Return warnings of domains or classes that are named like splits, such as `test`."""
    warnings = []
    if len(split_like := sorted(filter(mentions_split, domains))) > 1 or any(
        map(is_split, split_like)
    ):
        warnings.append(
            f"The domains {join_first_few(split_like)} are named like splits. If they come from "
            "one source, holding one out measures no shift between domains."
        )
    plausible_classes = ("train", "valid", "full")
    if split_like := sorted(
        x for x in classes if is_split(x) and x.lower() not in plausible_classes
    ):
        warnings.append(
            f"The class(es) {join_first_few(split_like)} are named like splits. If those samples "
            "have no labels, move them out."
        )
    return warnings


def _check_shared_classes(name: str, classes_of: dict[str, set[str]], noun: str) -> None:
    """Check that every domain is linked to every other by a chain of shared classes."""
    first, *unlinked = classes_of
    reached = set(classes_of[first])
    while linked := [domain for domain in unlinked if classes_of[domain] & reached]:
        reached.update(*(classes_of[domain] for domain in linked))
        unlinked = [domain for domain in unlinked if domain not in linked]
    if unlinked:
        raise UserError(
            f"The domains '{first}' and '{unlinked[0]}' of {name} share no class names: the first "
            f"has {join_first_few(sorted(classes_of[first]))}; the second has "
            f"{join_first_few(sorted(classes_of[unlinked[0]]))}. Give each class one name in all "
            f"domains, and check that {_LAYOUT_ADVICE[noun]}."
        )


def _warn_of_similar_names(noun: str, names: Iterable[str]) -> list[str]:
    """Return a warning of names that may be one name spelt two ways: Dog and dog, 007 and 7."""
    by_spelling = defaultdict(list)
    for name in sorted(names):
        by_spelling[spelling_key(name).replace(" ", "")].append(f"'{name}'")
    if clashes := [" and ".join(each) for each in by_spelling.values() if len(each) > 1]:
        return [
            f"These count as different {noun}, though they look alike: "
            f"{join_first_few(clashes, 3)}."
        ]
    return []


def check_counts(card: DatasetCard, samples: Sequence[Sample]) -> list[str]:
    """Return a warning if the samples differ from the published counts on the card."""
    cells = Counter((sample.domain, sample.label) for sample in samples)
    totals = Counter(sample.domain for sample in samples)
    differences = []
    for domain in card.domains:
        actual = totals[domain.name]
        expected = domain.total or sum(domain.counts)
        if not actual:
            raise UserError(
                f"{card.name}'s domain {domain.name} has no readable images. Restore its folder."
            )
        if expected and actual != expected:
            differences.append(f"{domain.name} has {actual:,} images, not {expected:,}")
            continue
        differences += [
            f"{domain.name}/{label} has {cells[domain.name, label]:,} images, not {count:,}"
            for label, count in zip(card.classes, domain.counts, strict=False)
            if cells[domain.name, label] != count
        ]
    labels = {label for _, label in cells}
    actual_and_expected = {
        "images": (len(samples), card.total),
        "classes": (len(labels), card.n_classes),
    }
    differences += [
        f"it has {actual:,} {noun}, not {expected:,}"
        for noun, (actual, expected) in actual_and_expected.items()
        if expected not in (None, actual)
    ]
    if unknown := sorted(labels - set(card.classes or labels)):
        differences.append(f"it has the unknown classes {join_first_few(unknown, 3)}")
    if absent := [label for label in card.classes if label not in labels]:
        differences.append(f"it lacks the classes {join_first_few(absent, 3)}")
    if not differences:
        return []
    return [f"This is not the published {card.name}: {join_first_few(differences, 6, '; ')}."]
