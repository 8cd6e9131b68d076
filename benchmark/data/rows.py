"""A table's cells, or an array of features, as a matrix of numbers.

A category is its place in its column's list. NaN is an empty cell, or a category not in the list.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from benchmark.common import cells
from benchmark.common.arrays import read_named_arrays, squeezed
from benchmark.common.errors import UserError, some
from benchmark.common.tables import FileTable, Lacking, read_table
from benchmark.data.names import column_key, composed

MAX_BYTES, MAX_COLUMNS = 16 * 2**30, 20_000
FEATURES = "features"
_EMPTY = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "."])
_ROWS_TO_JUDGE = 10_000


@dataclass(frozen=True)
class Column:
    name: str
    categories: list[str] | None = None  # None for numbers
    width: int = 1  # more for a column of lists, such as embeddings


def read_cells(path: Path, lacking: Lacking, encoding: str, gaps: bool = False) -> FileTable:
    """An array of features becomes one column of lists."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"It is over the limit of {MAX_BYTES >> 30} GiB. Take fewer rows.")
    if (arrays := read_named_arrays(path)) is None:
        return read_table(path, lacking, encoding, gaps)
    if FEATURES not in arrays:
        raise UserError(f"It has no array called {FEATURES}, but {some(arrays)}. Save it with one.")
    features = squeezed(arrays.pop(FEATURES)(), 2)
    if features.ndim != 2 or not features.size or features.dtype.kind not in "fiub":
        raise UserError(f"Its {FEATURES} must be numbers, of the shape [samples, width].")
    flat = pa.array(np.ascontiguousarray(features, np.float32).ravel())
    columns = {FEATURES: pa.FixedSizeListArray.from_arrays(flat, features.shape[1])}
    for name in ("label", "domain", "group"):
        if read := arrays.get(f"{name}s") or arrays.get(name):
            if (values := squeezed(read(), 1)).shape != features.shape[:1]:
                raise UserError(
                    f"Its {name}s must have one entry for each of {len(features):,} samples."
                )
            columns[name] = pa.array(values)
    return FileTable(pa.table(columns))


def from_frame(frame: pd.DataFrame) -> pa.Table:
    """A column that mixes text with other cells is text, and so are the bands of `pd.cut`."""
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(["category", "interval"]), object))
    is_mixed = frame.map(lambda cell: isinstance(cell, str | pd.Interval)).any()
    return pa.Table.from_pandas(frame.astype(dict.fromkeys(frame.columns[is_mixed], "string")))


def texts(column: pa.Array) -> tuple[list[str], np.ndarray]:
    """The distinct cells as tidy text, and each row's place among them. 1.0 is 1."""
    coded = pc.cast(column, pa.large_string()).fill_null("").dictionary_encode()
    found = (composed(" ".join(cell.split())) for cell in coded.dictionary.to_pylist())
    return list(found), coded.indices.to_numpy()


def with_nulls(column: pa.Array) -> pa.Array:
    if not cells.is_text(column):
        return column
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(pc.utf8_lower(column), _EMPTY), None, column)


def _as_numerals(column: pa.Array) -> pa.Array:
    """45% is 45, where every cell has the sign. Beside 0.45 it would be unclear."""
    column = with_nulls(column)
    if cells.is_text(column) and pc.all(pc.ends_with(column, "%")).as_py():
        return pc.utf8_rtrim(column, "% \xa0\u202f")
    return column


def described(name: str, column: pa.Array, has_codes: bool) -> Column:
    """Mostly numbers make a column of numbers, so that a slip in one cell is named."""
    if cells.is_list(column):
        return Column(name, width=cells.vectors(name, column[:1]).shape[1])
    if cells.is_text(column):
        filled = _as_numerals(column).drop_null()
        is_number = not len(filled) or cells.share_of_numbers(filled[:_ROWS_TO_JUDGE]) > 0.5
    else:
        is_number = cells.is_numeric(column) or pa.types.is_null(column.type)
        if not (is_number or pa.types.is_temporal(column.type)):
            raise UserError(f"The column '{name}' holds {column.type}. Add it to columns.ignore.")
    if is_number and not has_codes:
        return Column(name)
    return Column(name, sorted({text.casefold() for text in texts(column)[0]} - {""}))


def as_matrix(
    table: pa.Table, columns: Sequence[Column], order: np.ndarray | None = None
) -> np.ndarray:
    """float32 [row, value]. Column by column, so that a large table is never held twice."""
    if (width := sum(column.width for column in columns)) > MAX_COLUMNS:
        raise UserError(f"It has {width:,} features, and the limit is {MAX_COLUMNS:,}. Keep fewer.")
    places = {column_key(name): index for index, name in enumerate(table.column_names)}
    places |= {name: index for index, name in enumerate(table.column_names)}
    found = [places.get(column.name, places.get(column_key(column.name))) for column in columns]
    if absent := [column.name for column, at in zip(columns, found, strict=True) if at is None]:
        raise UserError(f"It lacks the column(s) {some(absent)}. Add them, even if they are empty.")
    numeric = [at for column, at in zip(columns, found, strict=True) if column.categories is None]
    top = table.slice(0, _ROWS_TO_JUDGE)
    mark = cells.usual_decimal_mark(
        x for x in (cells.plain_column(top[at]) for at in numeric) if not cells.is_list(x)
    )
    matrix, start = np.empty((table.num_rows, width), np.float32), 0
    for column, at in zip(columns, found, strict=True) if len(matrix) else ():
        values = _values(column, cells.plain_column(table[at]), mark)
        values = values if values.ndim == 2 else values[:, None]
        if values.shape[1] != column.width:
            raise UserError(
                f"Its '{column.name}' has {values.shape[1]} value(s) a row, not {column.width}."
            )
        if (np.abs(values) > np.finfo(np.float32).max).any():
            raise UserError(
                f"Its '{column.name}' holds an infinite or huge number. Empty that cell."
            )
        matrix[:, start : start + column.width] = values if order is None else values[order]
        start += column.width
    return matrix


def row_hashes(values: np.ndarray) -> np.ndarray:
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values, copy=False), index=False)
    return hashes.to_numpy().view(np.int64)


def _values(column: Column, raw: pa.Array, decimal_mark: str) -> np.ndarray:
    if column.categories is not None:
        known = {name: place for place, name in enumerate(column.categories)}
        names, codes = texts(raw)
        return np.array([known.get(name.casefold(), np.nan) for name in names])[codes]
    if cells.is_list(raw):
        return cells.vectors(column.name, raw)
    plain, _ = cells.plainly(_as_numerals(raw), decimal_mark)
    try:
        return cells.numbers(column.name, plain, may_be_empty=True)
    except UserError as error:
        remedy = f"To train on it as codes, set columns.categories=[{column.name}]."
        raise UserError(f"{error} {remedy}") from None
