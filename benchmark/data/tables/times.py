"""Dates and durations, as numbers of days or as periods. A date counts from 1970, in UTC.

A *format* is a strftime pattern, ISO or DURATION. `given_format` is the user's
`columns.date_format`, or the training data's format. `name` is the column's name, for messages.
"""

import re
import warnings
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from benchmark.common.cells import is_text, parse_numbers
from benchmark.common.errors import UserError

ISO = "ISO8601"
DURATION = "duration"
# A time column is cut into at most this many periods, which become the domains.
_N_PERIODS = 6
_CELLS_TO_TRY = 3
_DURATION_PATTERN = re.compile(r"-?\d+ days?,?|(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?")
_ISO_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
_MAY_BE_DATE = re.compile(r"(?=.*\b\d{4}\b).*\d[ ,./-]+\w+[ ,./-]+\d.*|[A-Z]\w+ \d+,? \d{4}.*")
# Nobody writes the day between the year and the month, or after the month and a point.
_PLAUSIBLE_FORMAT = re.compile(r"(?!%Y.%d|%m\.%d)(?=.*%Y)(?=.*%d).*%[mbB].*")


def possible_time_formats(column: pa.Array, given_format: str = "") -> list[str]:
    """Return the time formats that a column's type or its first few cells allow."""
    if pa.types.is_temporal(column.type):
        return [
            ISO if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type) else DURATION
        ]
    if not is_text(column):
        return []
    # More than one cell is tried, since the first may hold a typo.
    for cell in islice(filter(None, (x.as_py() for x in column)), _CELLS_TO_TRY):
        if formats := _formats_of_cell(cell, given_format):
            return formats
    return []


def _formats_of_cell(cell: str, given_format: str) -> list[str]:
    if _ISO_PATTERN.match(cell) or _DURATION_PATTERN.fullmatch(cell):
        return [ISO if _ISO_PATTERN.match(cell) else DURATION]
    if given_format and pd.notna(pd.to_datetime(cell, format=given_format, errors="coerce")):
        return [given_format]
    if not _MAY_BE_DATE.fullmatch(cell[:40]):
        return []
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(cell, dayfirst=x) or "" for x in (False, True)}
    return sorted(filter(_PLAUSIBLE_FORMAT.fullmatch, guesses))


def _parse_as_days(column: pa.Array, format: str) -> np.ndarray:
    """Return a column in days, with NaN where a cell does not fit the format."""
    day = pd.Timedelta(days=1)
    if pa.types.is_duration(column.type):
        return (column.to_pandas() / day).to_numpy(float)
    dictionary_encoded = column.cast(pa.large_string()).fill_null("").dictionary_encode()
    cells = pd.Series(dictionary_encoded.dictionary.to_pylist(), dtype=object)
    if format == DURATION:
        spans = pd.to_timedelta(
            cells.where(cells.str.fullmatch(_DURATION_PATTERN)), errors="coerce"
        )
    else:
        dates = pd.to_datetime(cells, format=format, errors="coerce", utc=True)
        # pandas would take a bare year, or any number like one, for a date.
        min_length = len("1/5/2020") if format == ISO else 0
        spans = dates.where(cells.str.len() >= min_length) - pd.Timestamp(0, unit="s", tz="UTC")
    return (spans / day).to_numpy(float)[dictionary_encoded.indices.to_numpy()]


def time_format(name: str, column: pa.Array, given_format: str = "") -> str:
    """Return the time format that most of a column's cells have, or "" if it holds no times.

    Most is enough, so that a slip in one cell is later refused by its row.
    """
    if not (formats := possible_time_formats(column, given_format)):
        return ""
    as_days = {format: _parse_as_days(column, format) for format in formats}
    counts = {format: np.isfinite(each).sum() for format, each in as_days.items()}
    best, *tied_formats = (format for format in counts if counts[format] == max(counts.values()))
    if 2 * counts[best] <= len(column) - column.null_count:
        return ""
    if any(not np.array_equal(as_days[best], as_days[x], equal_nan=True) for x in tied_formats):
        raise UserError(
            f"The dates in '{name}', such as {column.drop_null()[0]}, may begin with the day or "
            f"the month. Write them as YYYY-MM-DD, or train with columns.date_format='{best}' or "
            f"'{tied_formats[0]}'."
        )
    return best


def to_days(name: str, column: pa.Array, training_format: str) -> np.ndarray:
    """Return a column in days. Its dates may be in a different format from the training data's."""
    format = time_format(
        name, column, "" if training_format in (ISO, DURATION) else training_format
    )
    is_same_kind = format and (format == DURATION) == (training_format == DURATION)
    values = _parse_as_days(column, format) if is_same_kind else np.full(len(column), np.nan)
    if len(bad := np.flatnonzero(np.isnan(values) & np.asarray(column.is_valid()))):
        expected = "a duration such as 2 days 04:30:00" if training_format == DURATION else "a date"
        raise UserError(
            f"Row {bad[0] + 1} of the column '{name}' holds '{column[int(bad[0])]}', which is not "
            f"{expected} like the others. Fix or empty that cell."
        )
    return values


def split_into_periods(
    name: str, column: pa.Array, given_format: str = ""
) -> tuple[list[str], np.ndarray]:
    """Cut the rows into periods of about equal size.

    Return the periods' names in the order of time, and each row's period.
    """
    format = time_format(name, column, given_format)
    times = to_days(name, column, format) if format else parse_numbers(name, column)
    if len(empty := np.flatnonzero(np.isnan(times))):
        raise UserError(f"Its row {empty[0] + 1} has no {name}. Complete the row, or remove it.")
    if len(starts := np.unique(times)) > _N_PERIODS:
        starts = np.unique(np.quantile(times, np.arange(_N_PERIODS) / _N_PERIODS, method="lower"))
    if len(starts) < 2:
        raise UserError(f"Nearly all its rows have the same {name}. Leave out columns.time.")
    start_labels = [f"{start:.15g}" for start in starts]
    if format not in ("", DURATION):
        start_labels = pd.to_datetime(starts, unit="D").round("ms").astype(str).tolist()
    return [f"from {start}" for start in start_labels], np.searchsorted(starts, times, "right") - 1
