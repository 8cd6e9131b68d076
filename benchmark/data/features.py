"""Which of a table's columns are features, and which of those are too good to be true."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from benchmark.common import cells
from benchmark.common.errors import UserError, some
from benchmark.data.folders import IMAGE_SUFFIXES
from benchmark.data.names import ColumnNames
from benchmark.data.rows import MAX_COLUMNS, Column, described

_ROWS_TO_JUDGE = 5000
_GIVEAWAY = 0.03
_CHANCE = 0.01


def feature_columns(table: pa.Table, names: ColumnNames) -> tuple[list[Column], list[str]]:
    """The features, and a warning about the columns that are left out."""
    if table.num_columns > MAX_COLUMNS:
        raise UserError(f"It has over the limit of {MAX_COLUMNS:,} columns. Keep fewer.")
    kept, ids, index = [], [], cells.index_of(table)
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        if names.part_of(name) not in (None, "path"):
            continue
        if name and table.column_names.count(name) > 1:
            raise UserError(f"Two columns are called '{name}'. Rename or remove one.")
        column = described(name, raw := cells.plain_column(chunks))
        categories = column.categories or []
        if categories and names.part_of(name) is None and categories[0].endswith(IMAGE_SUFFIXES):
            raise UserError(
                f"It has no column called path, and its column '{name}' lists images. To train on "
                f"those, set columns.path={name}; on the other columns, columns.ignore=[{name}]."
            )
        is_own_to_each = len(categories) > max(cells.FEW_ROWS, len(raw) / 2)
        if is_own_to_each or cells.is_id(name, raw, index):
            ids.append(name or "(unnamed)")
        else:
            kept.append(column)
    if not kept:
        raise UserError(
            "It has no column called path, and none of features. Add a column that lists images, "
            "or columns of numbers or categories."
        )
    hint = "If rows of one patient or subject belong together, set columns.group=NAME."
    warning = f"These columns look like ids, and are left out: {some(ids)}. {hint}"
    return kept, [warning] if ids else []


def giveaways(values: np.ndarray, labels: np.ndarray, columns: Sequence[Column]) -> list[str]:
    """Sorted by such a column, neighbours hardly ever differ in their label."""
    rows = np.random.default_rng(0).permutation(len(values))[:_ROWS_TO_JUDGE]
    labels, found, start = labels[rows], [], 0
    by_chance = np.count_nonzero(np.diff(labels))
    for column in columns:
        ordered = labels[np.argsort(values[rows, start], kind="stable")]
        # Beyond the changes that must come between one class and the next.
        changes = np.count_nonzero(np.diff(ordered)) - labels.max()
        if column.width == 1 and by_chance > cells.FEW_ROWS and changes < _GIVEAWAY * by_chance:
            found.append(column.name)
        start += column.width
    remedy = "Unless they are known before the label is, add them to columns.ignore=[NAME]."
    return (
        [f"These columns give the label away by themselves: {some(found)}. {remedy}"]
        if found
        else []
    )


def repeat_by_chance(values: np.ndarray) -> bool:
    """Few columns of few values make equal rows that are no copies of each other."""
    sample = values[np.random.default_rng(0).permutation(len(values))[:_ROWS_TO_JUDGE]]
    counts = (np.unique(column, return_counts=True)[1] for column in sample.T)
    n_pairs = max(len(sample) * (len(sample) - 1), 1)
    # Of a row meeting its like, were the columns independent.
    return len(values) * math.prod(int(x @ (x - 1)) / n_pairs for x in counts) > _CHANCE
