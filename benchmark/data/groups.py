"""Which samples belong together, as one patient's do, and must stay on one side of a split."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmark.common.cells import IDENTIFIER

_WHOLE = re.compile(r"-?\d{1,18}(\.0*)?")
_FEWEST_AT_A_SITE, _MOST_ARMS = 5, 10
_NEARLY_ALL = 0.9


class Coded(NamedTuple):
    """A column of text or of whole numbers, whose codes then rise with the numbers."""

    codes: np.ndarray  # -1 for an empty cell
    numbers: np.ndarray | None


def coded(names: Sequence[str], places: np.ndarray) -> Coded | None:
    """From the distinct cells, and each row's place among them. None for a measurement."""
    names = [name.casefold() for name in names]
    filled = list(filter(None, names))
    is_whole = all(map(_WHOLE.fullmatch, filled))
    if not filled or (not is_whole and 2 * sum(map(is_number, filled)) > len(filled)):
        return None
    keys = [(int(x.partition(".")[0]) if is_whole else x) if x else None for x in names]
    codes, distinct = pd.factorize(np.array(keys, dtype=object), sort=True)
    return Coded(codes[places], distinct.astype(np.int64) if is_whole else None)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", cell))


def are_arms(codes: np.ndarray, sites: np.ndarray) -> bool:
    """Few values that every site uses, such as placebo and treated, describe and don't identify."""
    n_sites = pd.Series(sites).groupby(codes).nunique().drop(-1, errors="ignore")
    return 0 < len(n_sites) <= _MOST_ARMS and (n_sites > 1).mean() > 0.5


def identifiers(
    columns: Mapping[str, Coded], labels: np.ndarray, sites: np.ndarray, copies: np.ndarray
) -> list[str]:
    """The columns whose values repeat as a patient's id does. The first is the one to group by."""
    rows = pd.DataFrame({"site": sites, "label": labels, "copy": pd.factorize(copies)[0]})
    rows = rows.drop_duplicates(["site", "copy"]).sample(frac=1, random_state=0)
    sure, likely = {}, {}
    for name, column in columns.items():
        counts = np.bincount(column.codes + 1)[1:]
        if len(counts) < _FEWEST_AT_A_SITE or 2 * counts.max() > counts.sum():  # for speed
            continue
        own = rows.assign(value=column.codes[rows.index])
        if not (signs := _signs(own[own["value"] >= 0], column)):
            continue
        # The coarsest that tells the label, as a patient before their lesions; else the finest.
        rank = (not signs.tells_label, signs.n_groups * (1 if signs.tells_label else -1))
        is_named = signs.are_many and IDENTIFIER.fullmatch(name)
        if is_named or (signs.is_nested and signs.is_serial):
            sure[name] = rank
        elif signs.tells_label and (signs.is_nested or signs.is_serial):
            likely[name] = rank
    # Beside a patient's id, their age or income repeats with the label too, and is a feature.
    return sorted(sure, key=sure.__getitem__) or sorted(likely, key=likely.__getitem__)[:1]


class _Signs(NamedTuple):
    n_groups: int
    are_many: bool  # None is over a tenth of its site.
    is_nested: bool  # A value lies at one site.
    is_serial: bool  # It is text, or numbers that count up or have one great length.
    tells_label: bool  # within its site, as it does not across sites


def _signs(rows: pd.DataFrame, column: Coded) -> _Signs | None:
    """None unless each site has several values, some repeat, and none fills the site."""
    sizes = rows.groupby(["site", "value"]).size()
    by_site = sizes.groupby("site")
    largest = (by_site.max() / by_site.sum()).median()
    if len(sizes) == len(rows) or by_site.size().median() < _FEWEST_AT_A_SITE or largest > 1 / 3:
        return None
    is_nested = (rows.groupby("value")["site"].transform("nunique") == 1).mean() > _NEARLY_ALL
    is_nested &= len(by_site) > 1  # With one site, an age lies at one site too.
    is_serial = True
    if (numbers := column.numbers) is not None:
        used = pd.Series(numbers[sizes.index.get_level_values("value")], sizes.index).groupby(
            "site"
        )
        counts_up = (used.size() / (used.max() - used.min() + 1)).median() > _NEARLY_ALL
        is_serial = counts_up or len(str(numbers[0])) == len(str(numbers[-1])) > 5
    same, n_pairs = _agreement(rows, ["site", "value"])
    usual = [_agreement(rows, ["site"]), _agreement(rows, ["value"], "site")]
    if numbers is not None:  # A measurement's next value tells the label as well.
        usual.append(_agreement(rows.sort_values("value", kind="stable"), ["site"], "value"))
    base = max(share for share, _ in usual)
    tells = same - base > max((1 - base) / 2, 4 * math.sqrt(base * (1 - base) / n_pairs))
    return _Signs(len(sizes), largest <= 0.1, is_nested, is_serial, tells)


def _agreement(rows: pd.DataFrame, same: list[str], other: str = "copy") -> tuple[float, int]:
    """The share of equal labels in pairs of rows that are alike in `same` and not in `other`."""
    before = rows.groupby(same)[["label", other]].shift()
    is_pair = before[other].notna() & (before[other] != rows[other])
    n_pairs = int(is_pair.sum())
    return ((before["label"] == rows["label"]) & is_pair).sum() / max(n_pairs, 1), max(n_pairs, 1)


def kept_together(
    stated: np.ndarray | None, found: Coded | None, sites: np.ndarray, copies: np.ndarray
) -> np.ndarray | None:
    """A group for each sample, which its copies at its site share. None if all stand alone."""
    rows = pd.DataFrame({"site": sites, "copy": copies})
    links = [rows.groupby(["site", "copy"]).ngroup()]
    groups = start = pd.Series(rows.index if stated is None else stated)
    if stated is not None:
        links.append(groups)
    elif found:  # Each site may count its patients from 1.
        value = np.where(found.codes < 0, -1 - rows.index, found.codes)
        links.append(rows.assign(value=value).groupby(["site", "value"]).ngroup())
    while True:  # Each takes the least group that it is linked to.
        before = groups
        for link in links:
            groups = groups.groupby(link).transform("min")
        if groups.equals(before):
            return stated if groups.equals(start) else groups.to_numpy(np.int64)


def found_note(column: str) -> str:
    return (
        f"The column '{column}' repeats as a patient's id does, so the split keeps each of its "
        "values together. If another column does that better, set columns.group=NAME, or none."
    )
