"""Which of a column's categories a model may keep, and which columns of strings are text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmark.common.cells import FEW_ROWS
from benchmark.data.tables.columns import Column, distinct_texts

_FEWEST_PEOPLE = 5
_STRINGS_TO_JUDGE = 20_000
_FEWEST_STRINGS_WITH_A_WORD, _MOST_WORDS = 10, 200
_FALSE_ALARM_RATE = 1e-4


@dataclass(frozen=True)
class CommonValueRule:
    """Says which categories are common enough to store.

    A model's files list its categories, and a rare one can tell who someone is.
    """

    people: np.ndarray  # for each row, its group, or else a number of its own
    sites: np.ndarray
    min_count: int  # 1 keeps every category

    def counts(self, codes: np.ndarray) -> pd.Series:
        """Return the number of rows of each common category, by its code.

        It needs `min_count` rows, five people, and two sites if there are several.
        """
        by_code = pd.DataFrame({"person": self.people, "site": self.sites}).groupby(codes)
        n_rows, n_distinct = by_code.size(), by_code.nunique()
        fewest_sites = 2 if self.min_count > 1 and np.ptp(self.sites) else 1
        return n_rows[
            (n_rows >= self.min_count)
            & (n_distinct["person"] >= min(_FEWEST_PEOPLE, self.min_count))
            & (n_distinct["site"] >= fewest_sites)
        ]


def without_rare_categories(
    values: np.ndarray, columns: Sequence[Column], rule: CommonValueRule
) -> list[Column]:
    """Return the columns with their common categories alone. One that has none is left out."""
    kept, start = [], 0
    for column in columns:
        if column.categories is None:
            kept.append(column)
        elif len(common := rule.counts(values[:, start]).index):
            kept.append(replace(column, categories=[column.categories[int(x)] for x in common]))
        start += column.width
    return kept


def is_short_text(column: pa.Array, labels: np.ndarray, sites: np.ndarray, min_count: int) -> bool:
    """Return whether strings that are mostly too rare for categories share a telling word.

    People's names and addresses share words too, but theirs say nothing about the label.
    """
    strings, places = distinct_texts(column)
    _, first_rows, counts = np.unique(places, return_index=True, return_counts=True)
    if len(strings) <= FEW_ROWS or 2 * counts[counts < min_count].sum() <= len(places):
        return False
    # A string that is repeated, as one patient's name is, counts once.
    rows = np.random.default_rng(0).permutation(first_rows)[:_STRINGS_TO_JUDGE]
    words = pd.Series([strings[place].casefold() for place in places[rows]], dtype=object)
    uses = words.str.findall(r"[^\W\d_]{2,}").map(set).map(sorted).explode().dropna()
    n_uses = uses.value_counts()[:_MOST_WORDS]
    shared = n_uses.index[n_uses >= _FEWEST_STRINGS_WITH_A_WORD]
    has_word = np.zeros((len(shared), len(rows)))
    for row_of_word, word in zip(has_word, shared, strict=True):
        row_of_word[uses.index[uses == word]] = 1
    return len(shared) > 0 and _any_tells_label(has_word, labels[rows], sites[rows])


def _any_tells_label(has_word: np.ndarray, labels: np.ndarray, sites: np.ndarray) -> bool:
    """Return whether some word comes with some class more often than its sites account for.

    Each count is held against Poisson's tail, which errs on the side of chance, and Bonferroni's
    rule allows for the number of tests.
    """
    from scipy.special import pdtrc

    is_class = pd.get_dummies(labels, dtype=np.float32)
    observed = has_word @ is_class.to_numpy()
    expected = has_word @ is_class.groupby(sites).transform("mean").to_numpy()
    chances = pdtrc(np.maximum(observed - 1, 0), expected)[observed > 0]
    return bool(chances.min() * observed.size < _FALSE_ALARM_RATE)
