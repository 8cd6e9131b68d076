"""Decide which of a table's columns are features, and refuse any that leaks the label.

A *site* is a domain, such as one hospital's rows. `names` holds the user's `columns.*` settings. A
column's *role* is what they make it other than a feature, such as "label", "path" or "ignore".
`names.keeps` says whether they make it a feature, and `names.has_codes` whether they make it
categories. With no more than `cells.FEW_ROWS` rows, a pattern may be chance.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from benchmark.common import cells
from benchmark.common.cells import empty_cells_to_nulls
from benchmark.common.errors import UserError, join_first_few
from benchmark.data.folders import IMAGE_SUFFIXES
from benchmark.data.groups import CodedColumn, encode_column
from benchmark.data.names import ColumnNames
from benchmark.data.tables import times
from benchmark.data.tables.categories import is_short_text
from benchmark.data.tables.columns import Column, describe_column, distinct_texts, text_column

# The tests for leaks and for chance repeats use this many random rows.
_ROWS_TO_SAMPLE = 5000
# A column leaks the label if sorting by it leaves less than this fraction of the label changes.
_LEAK_RATIO = 0.03
# Equal rows count as copies only if a row is less likely than this to equal another by chance.
_MAX_CHANCE_OF_REPEAT = 0.01


def feature_columns(
    table: pa.Table, names: ColumnNames, labels: np.ndarray, sites: np.ndarray
) -> tuple[list[Column], list[str]]:
    """Return the columns that may be features, and the names of those that look like ids.

    A column with no value at all is neither. `labels` and `sites` are in the table's order.
    """
    features = []
    id_names = []
    saved_index = cells.pandas_index_columns(table)
    name_counts = Counter(table.column_names)
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        if names.role_of(name) not in (None, "path"):
            continue
        if name and name_counts[name] > 1:
            raise UserError(f"Two columns are called '{name}'. Rename or remove one.")
        raw = cells.plain_column(chunks)
        if raw.is_null(nan_is_null=True).true_count == len(raw) and not names.keeps(name):
            continue
        column = describe_column(name, raw, names, sites)
        categories = column.categories or []
        # `names.column("path")` is None only if the user has said that no column lists images.
        may_list_images = categories and names.column("path") and names.role_of(name) is None
        if may_list_images and categories[0].endswith(IMAGE_SUFFIXES):
            raise UserError(
                f"It has no column called path, and its column '{name}' lists images. To train on "
                f"those, set columns.path={name}; on the other columns, columns.ignore=[{name}]."
            )
        may_be_text = categories and not (names.has_codes(name) or cells.is_id_name(name))
        # Strings that are too rare to be categories are text if their words predict the label.
        if may_be_text and is_short_text(raw, labels, sites, names.min_count):
            column = text_column(name)
            categories = []
        is_mostly_unique = len(categories) > max(cells.FEW_ROWS, len(raw) / 2)
        is_id = is_mostly_unique or (not column.text and cells.is_id(name, raw, saved_index))
        if is_id and not names.keeps(name):
            id_names.append(name or "(unnamed)")
        else:
            features.append(column)
    return require_features(features), id_names


def require_features(columns: list[Column]) -> list[Column]:
    """Return the columns, or refuse a table that has none."""
    if not columns:
        raise UserError(
            "It has no column called path, and no feature columns. Add a column that lists "
            "images, or columns of numbers or categories. For short texts, set "
            "columns.text=[NAME]; for rare categories, a lower columns.min_count."
        )
    return columns


def discrete_columns(
    table: pa.Table, names: ColumnNames, order: np.ndarray
) -> dict[str, CodedColumn]:
    """Return the columns that may identify a person or a group, as codes.

    A column that is ignored as a feature is among them, since it still tells who is who. The codes
    are for the table's rows in this `order`.
    """
    discrete = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        if names.role_of(name) not in (None, "ignore") or names.keeps(name):
            continue
        if pa.types.is_nested(chunks.type) or pa.types.is_binary(chunks.type):
            continue
        raw = empty_cells_to_nulls(cells.plain_column(chunks))
        # Skip a measurement as soon as its first cells show it, as listing its values is slow.
        if pa.types.is_float64(raw.type) and (raw[:100].to_numpy(False) % 1 > 0).any():
            continue
        # `encode_column` returns None for a column that is empty or looks like a measurement.
        if encode_column(*distinct_texts(raw.drop_null()[:100])) and not cells.is_list(raw):
            (distinct, row_codes) = distinct_texts(raw)
            # These are the formats of dates or durations that fit the column, if any.
            formats = times.possible_time_formats(raw, names.date_format)
            # Mostly distinct dates repeat only by chance. A birth date repeats with each visit.
            is_time = formats == [times.DURATION] or (formats and 4 * len(distinct) > 3 * len(raw))
            if not is_time and (column := encode_column(distinct, row_codes[order])):
                discrete[name] = column
    return discrete


def check_label_leaks(
    values: np.ndarray, labels: np.ndarray, columns: Sequence[Column], allowed: Collection[str]
) -> None:
    """Refuse a column that gives the label away by itself, unless it is `allowed`.

    When the rows are sorted by such a column, neighbours hardly ever differ in their label.
    """
    rows = np.random.default_rng(0).permutation(len(values))[:_ROWS_TO_SAMPLE]
    labels = labels[rows]
    leaking = []
    start = 0
    changes_by_chance = np.count_nonzero(np.diff(labels))
    for column in columns:
        ordered = labels[np.argsort(values[rows, start], kind="stable")]
        # Don't count the changes that must come between one class and the next.
        changes = np.count_nonzero(np.diff(ordered)) - labels.max()
        if (
            column.width == 1
            and changes_by_chance > cells.FEW_ROWS
            and changes < _LEAK_RATIO * changes_by_chance
        ):
            leaking.append(column.name)
        start += column.width
    if leaking := [name for name in leaking if name not in allowed]:
        raise UserError(
            f"These columns give the label away by themselves: {join_first_few(leaking)}. If one "
            f"is not known before the label is, set columns.ignore=[{leaking[0]}]; if it is, "
            f"columns.keep=[{leaking[0]}]."
        )


def can_rows_repeat_by_chance(values: np.ndarray) -> bool:
    """Return whether the columns have so few values that equal rows need not be copies."""
    sample = values[np.random.default_rng(0).permutation(len(values))[:_ROWS_TO_SAMPLE]]
    counts = (np.unique(column, return_counts=True)[1] for column in sample.T)
    n_pairs = max(len(sample) * (len(sample) - 1), 1)
    # This is the expected number of rows that equal a given row, if the columns are independent.
    return (
        len(values) * math.prod(int(x @ (x - 1)) / n_pairs for x in counts) > _MAX_CHANCE_OF_REPEAT
    )
