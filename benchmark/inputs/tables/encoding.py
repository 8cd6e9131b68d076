"""From a table's values to what a learner reads: numbers standardised, and categories one-hot."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchmark.common.missing_codes import find_missing_codes
from benchmark.common.numeric_labels import skewness
from benchmark.data.tables.categories import CommonValueRule
from benchmark.data.tables.columns import Column

Encoding = Mapping[str, Sequence[Any]]
WORDS, EMBEDDING = "words", "embedding"  # the forms in which free text is read
MOST_CATEGORIES = 100  # of one column; rarer ones count as unknown
_ROWS_TO_FIT = 100_000
MOST_DEVIATIONS = 10
_SKEWED = 1.5
_TAIL = 0.02
_LENGTH_OF_A_TEXT = 3  # At 1, a linear model's usual penalty would be too strong.


def subsample_for_fitting(rows: np.ndarray) -> np.ndarray:
    """Return evenly spaced rows, enough to fit an encoding to."""
    return rows[:: len(rows) // _ROWS_TO_FIT + 1]


def fit_encoding(
    values: np.ndarray,
    columns: Sequence[Column],
    rule: CommonValueRule,
    text: str = "",
    may_bend: bool = False,
) -> Encoding:
    """Return the encoding that suits these training rows.

    A column that is constant there is encoded as 0. Free text is read in the form `text`. With
    `may_bend`, asinh pulls in a column's long tail. A code such as -9999 among numbers is one-hot,
    as a category is, so what it stands for need not be known.
    """
    numbers: list[tuple[Any, ...]] = []
    flags: list[tuple[int, float]] = []
    start = 0
    for column in columns:
        block, places = values[:, start : start + column.width], range(start, start + column.width)
        start += column.width
        if column.categories is not None:
            commonest = rule.counts(block[:, 0]).nlargest(MOST_CATEGORIES)
            flags += [(places[0], float(code)) for code in sorted(commonest.index)]
        elif column.text == text == WORDS:
            numbers += [(at, 0, 0, x, 0) for at, x in zip(places, _idf(block), strict=True)]
        elif column.text in ("", text):
            for place, cells in zip(places, np.ascontiguousarray(block.T), strict=True):
                if column.is_numeric and column.width == 1 and (codes := find_missing_codes(cells)):
                    flags += [(place, code) for code in codes]
                    cells = np.where(np.isin(cells, codes), np.nan, cells)
                bend = _asinh_scale(cells) if may_bend and not (column.time or column.text) else 0
                numbers.append((place, *_fill_mean_and_gain(cells, bend), bend))
    keys = ("numbers", "fill", "mean", "gain", "bend")[: 5 if may_bend else 4]
    found = {key: [each[at] for each in numbers] for at, key in enumerate(keys)}
    return found | {"places": [x for x, _ in flags], "codes": [x for _, x in flags]}


def coded_numbers(encoding: Encoding) -> list[tuple[int, int]]:
    """Return the index of each flag that marks a code for a missing value, with its number's."""
    index_of = {place: index for index, place in enumerate(encoding["numbers"])}
    return [(flag, index_of[x]) for flag, x in enumerate(encoding["places"]) if x in index_of]


def _numbers_and_flags(encoding: Encoding, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' numbers, with NaN for a missing one, and their one-hot flags."""
    numbers, places = (values.take(np.array(encoding[x], int), 1) for x in ("numbers", "places"))
    flags = places == np.array(encoding["codes"], np.float32)
    for flag, number in coded_numbers(encoding):
        numbers[flags[:, flag], number] = np.nan
    return numbers, flags


def refit_within_site(encoding: Encoding, values: np.ndarray) -> Encoding:
    """Return the same encoding, with the numbers standardised over one site's rows."""
    cells = np.ascontiguousarray(_numbers_and_flags(encoding, values)[0].T)
    bends = encoding.get("bend", [0] * len(cells))
    figures = [
        _fill_mean_and_gain(_without_outliers(own, bend), bend)
        for own, bend in zip(cells, bends, strict=True)
    ]
    own = np.reshape(figures, (-1, 3)).T.tolist()
    return {**encoding, **dict(zip(("fill", "mean", "gain"), own, strict=True))}


def _without_outliers(cells: np.ndarray, bend: float) -> np.ndarray:
    """Empty the cells that lie further outside the 2nd to 98th percentile than that range is wide.

    Otherwise one slip, such as 1000 for 100, would change the scale of every row of its site.
    """
    values = np.arcsinh(bend * cells) if bend else cells
    if not len(known := np.sort(values[~np.isnan(values)])):
        return cells
    n_outside = min(math.ceil(_TAIL * len(known)), len(known) // 4)
    low, high = known[n_outside], known[-1 - n_outside]
    is_outlier = (values < low - (high - low)) | (values > high + (high - low))
    return np.where(is_outlier, np.nan, cells) if high > low else cells


def _fill_mean_and_gain(cells: np.ndarray, bend: float) -> tuple[float, float, float]:
    """Return a column's median, its mean, and the inverse of its deviation, after any asinh."""
    cells = np.arcsinh(bend * cells.astype(np.float64)) if bend else cells.astype(np.float64)
    known = cells[~np.isnan(cells)]
    fill = float(np.median(known)) if len(known) else 0.0
    filled = np.nan_to_num(cells, nan=fill)
    # Of the known cells, since filling in would shrink a mostly empty column's spread.
    return fill, float(filled.mean()), float(1 / known.std()) if np.ptp(filled) else 0.0


def _asinh_scale(cells: np.ndarray) -> float:
    """Return the b for which asinh(b · x) makes a skewed column less so, or 0 to leave it alone.

    That is a logarithm for typical values, and also takes zero and either sign.
    """
    known = cells[~np.isnan(cells)].astype(np.float64)
    if not len(known) or skewness(known) < _SKEWED:
        return 0
    bend = float(2 / np.median(np.abs(known[known != 0])))
    return bend if bend < 1e30 and skewness(np.arcsinh(bend * known)) < 0.9 * skewness(known) else 0


def _idf(block: np.ndarray) -> list[float]:
    """Return each word's inverse document frequency, scaled to give texts their usual length."""
    counts = np.count_nonzero(block, axis=0)
    idf = np.where(counts, np.log((1 + len(block)) / (1 + counts)) + 1, 0)
    length = np.sqrt(np.einsum("rw,rw->w", block, block) @ idf**2 / len(block))
    return (_LENGTH_OF_A_TEXT * idf / (length or 1)).tolist()


def encoded_width(encoding: Encoding) -> int:
    return len(encoding["numbers"]) + len(encoding["places"])


def encode(encoding: Encoding, values: np.ndarray) -> np.ndarray:
    """Return the rows as a learner reads them.

    Numbers are filled in with the median and standardised. A category is one-hot, and an empty or
    unknown one is all zeros.
    """
    fill, mean, gain, bend = (
        np.array(encoding.get(key, ()), np.float32) for key in ("fill", "mean", "gain", "bend")
    )
    numbers, flags = _numbers_and_flags(encoding, values)
    with np.errstate(over="ignore"):  # What overflows is clipped.
        if len(bent := np.flatnonzero(bend)):
            numbers[:, bent] = np.arcsinh(numbers[:, bent] * bend[bent])
        np.copyto(numbers, fill, where=np.isnan(numbers))
        numbers -= mean
        numbers *= gain
    numbers.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS, numbers)
    return np.concatenate([numbers, flags], 1, dtype=np.float32)
