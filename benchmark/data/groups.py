"""Find groups of samples, such as one patient's, that must stay on one side of a split.

A *site* is a domain, such as one hospital. `sites` holds each sample's site, and `copies` holds a
number that identical samples share. A group is *stated* if the user named a column for it.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmark.common.cells import IDENTIFIER

_INTEGER = re.compile(r"-?\d{1,18}(\.0*)?")
# An id column has at least this many distinct values at a typical site.
_MIN_IDS_PER_SITE = 5
# A column of a trial's arms, such as placebo and treated, has at most this many values.
_MAX_TRIAL_ARMS = 10
# Numbers that all have one length of at least this many digits look like serial numbers.
_MIN_SERIAL_DIGITS = 6
_NEARLY_ALL = 0.9


class CodedColumn(NamedTuple):
    """A column of text or whole numbers as integer codes, which follow the values' order."""

    codes: np.ndarray  # -1 for an empty cell
    numbers: np.ndarray | None  # the integer that each code stands for, or None for text


def encode_column(names: Sequence[str], row_codes: np.ndarray) -> CodedColumn | None:
    """Encode a column from its distinct cells, `names`, and each row's index into them.

    Return None if the column is empty or looks like a measurement.
    """
    names = [name.casefold() for name in names]
    filled = list(filter(None, names))
    is_integer = all(map(_INTEGER.fullmatch, filled))
    if not filled or (not is_integer and 2 * sum(map(is_number, filled)) > len(filled)):
        return None
    keys = [(int(x.partition(".")[0]) if is_integer else x) if x else None for x in names]
    codes, distinct = pd.factorize(np.array(keys, dtype=object), sort=True)
    return CodedColumn(codes[row_codes], distinct.astype(np.int64) if is_integer else None)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", cell))


def is_like_trial_arms(codes: np.ndarray, sites: np.ndarray) -> bool:
    """Return whether a column has few values that most sites share, like a trial's arms.

    Values such as placebo and treated describe a sample, and do not identify a group.

    The trial meant here is a clinical one. `codes` has each row's value, or -1 for an empty cell.
    """
    n_sites = pd.Series(sites).groupby(codes).nunique().drop(-1, errors="ignore")
    return 0 < len(n_sites) <= _MAX_TRIAL_ARMS and (n_sites > 1).mean() > 0.5


def find_id_columns(
    columns: Mapping[str, CodedColumn], labels: np.ndarray, sites: np.ndarray, copies: np.ndarray
) -> list[str]:
    """Return the columns whose values repeat like a patient id, the best to group by first."""
    rows = pd.DataFrame({"site": sites, "label": labels, "copy": pd.factorize(copies)[0]})
    rows = rows.drop_duplicates(["site", "copy"]).sample(frac=1, random_state=0)
    certain, likely = {}, {}
    for name, column in columns.items():
        counts = np.bincount(column.codes + 1)[1:]
        if len(counts) < _MIN_IDS_PER_SITE or 2 * counts.max() > counts.sum():  # for speed
            continue
        with_values = rows.assign(value=column.codes[rows.index])
        if not (evidence := _gather_id_evidence(with_values[with_values["value"] >= 0], column)):
            continue
        # Prefer the coarsest column that predicts the label, such as a patient over their lesions.
        # If none predicts it, prefer the finest.
        rank = (0, evidence.n_groups) if evidence.predicts_label else (1, -evidence.n_groups)
        # IDENTIFIER matches names such as patient_id and imageID.
        is_named_like_id = evidence.has_small_groups and IDENTIFIER.fullmatch(name)
        if is_named_like_id or (evidence.is_nested and evidence.is_serial):
            certain[name] = rank
        elif evidence.predicts_label and (evidence.is_nested or evidence.is_serial):
            likely[name] = rank
    # Beside a patient's id, their age or income repeats with the label too, and is a feature.
    return sorted(certain, key=certain.__getitem__) or sorted(likely, key=likely.__getitem__)[:1]


class _IdEvidence(NamedTuple):
    """The evidence that a column is an identifier."""

    n_groups: int
    has_small_groups: bool  # At the median site, no group has over a tenth of the rows.
    is_nested: bool  # Nearly every value occurs at only one site.
    is_serial: bool  # It is text, or numbers that count up or all have the same, long length.
    predicts_label: bool  # A value predicts the label within its site, but not across sites.


def _gather_id_evidence(rows: pd.DataFrame, column: CodedColumn) -> _IdEvidence | None:
    """Gather the evidence that a column is an identifier.

    Return None unless a typical site has several values, some values repeat, and none dominates its
    site.
    """
    sizes = rows.groupby(["site", "value"]).size()
    by_site = sizes.groupby("site")
    largest_share = (by_site.max() / by_site.sum()).median()
    if (
        len(sizes) == len(rows)
        or by_site.size().median() < _MIN_IDS_PER_SITE
        or largest_share > 1 / 3
    ):
        return None
    is_nested = (rows.groupby("value")["site"].transform("nunique") == 1).mean() > _NEARLY_ALL
    is_nested &= len(by_site) > 1  # With one site, an age lies at one site too.
    is_serial = True
    if (numbers := column.numbers) is not None:
        numbers_by_site = pd.Series(
            numbers[sizes.index.get_level_values("value")], sizes.index
        ).groupby("site")
        counts_up = (
            numbers_by_site.size() / (numbers_by_site.max() - numbers_by_site.min() + 1)
        ).median() > _NEARLY_ALL
        has_fixed_length = len(str(numbers[0])) == len(str(numbers[-1])) >= _MIN_SERIAL_DIGITS
        is_serial = counts_up or has_fixed_length
    agreement, n_pairs = _label_agreement(rows, ["site", "value"])
    baselines = [_label_agreement(rows, ["site"]), _label_agreement(rows, ["value"], "site")]
    if numbers is not None:  # In a measurement, neighbouring values predict the label too.
        baselines.append(
            _label_agreement(rows.sort_values("value", kind="stable"), ["site"], "value")
        )
    baseline = max(share for share, _ in baselines)
    # The gain must be both large (half of what is possible) and significant (4 standard errors).
    standard_error = math.sqrt(baseline * (1 - baseline) / n_pairs)
    predicts_label = agreement - baseline > max((1 - baseline) / 2, 4 * standard_error)
    return _IdEvidence(len(sizes), largest_share <= 0.1, is_nested, is_serial, predicts_label)


def _label_agreement(rows: pd.DataFrame, same: list[str], other: str = "copy") -> tuple[float, int]:
    """Return the share of pairs of rows that have equal labels, and the number of pairs.

    A pair is two successive rows among those that agree in the columns `same`, if they differ in
    `other`.
    """
    before = rows.groupby(same)[["label", other]].shift()
    is_pair = before[other].notna() & (before[other] != rows[other])
    n_pairs = int(is_pair.sum())
    return ((before["label"] == rows["label"]) & is_pair).sum() / max(n_pairs, 1), max(n_pairs, 1)


def merge_groups_and_copies(
    stated: np.ndarray | None, detected: CodedColumn | None, sites: np.ndarray, copies: np.ndarray
) -> np.ndarray | None:
    """Return each sample's group, joining stated or detected groups with copies at one site.

    Return None if no groups are stated and every sample stands alone.
    """
    rows = pd.DataFrame({"site": sites, "copy": copies})
    # A link gives each row a key, and rows with the same key must end in one group.
    links = [rows.groupby(["site", "copy"]).ngroup()]
    groups = initial_groups = pd.Series(rows.index if stated is None else stated)
    if stated is not None:
        links.append(groups)
    elif detected:  # Each site may count its patients from 1.
        value = np.where(detected.codes < 0, -1 - rows.index, detected.codes)
        links.append(rows.assign(value=value).groupby(["site", "value"]).ngroup())
    while True:  # Connected components: each row takes the smallest group that it is linked to.
        before = groups
        for link in links:
            groups = groups.groupby(link).transform("min")
        if groups.equals(before):
            return stated if groups.equals(initial_groups) else groups.to_numpy(np.int64)


def detected_group_note(column: str) -> str:
    """Return the message that tells the user which column was detected as the group id."""
    return (
        f"The column '{column}' has repeated values like a patient id, so rows that share a value "
        "stay on one side of the split. To group by another column, set columns.group=NAME; for "
        "no groups, columns.group=none."
    )
