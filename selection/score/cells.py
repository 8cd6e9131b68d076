"""A table's cells as numbers, lists of numbers or names."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmark.common.errors import UserError

_NUMBER = r"^[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?$"
_GROUPED_THOUSANDS = r"^[-+−]?[1-9]\d{0,2},\d{3}$"


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_list(column: pa.Array) -> bool:
    if is_text(column):
        return _any(column[:1], r"^(tensor\(|array\()?\[\s*[-+.\d]")
    return hasattr(column, "flatten") and hasattr(column.type, "value_type") and _is_real(column)


def is_numeric(column: pa.Array) -> bool:
    """One number among text makes a damaged feature, which must not be dropped as text."""
    if is_text(column):
        return _any(column, _NUMBER) or _any(column[:1], "(?i)^(-?inf|nan|true|false)$")
    return not hasattr(column.type, "value_type") and _is_real(column)


def _is_real(column: pa.Array) -> bool:
    kind = getattr(column.type, "value_type", column.type)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _any(column: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def has_decimal_commas(columns: list[pa.Array]) -> bool:
    """Only if a cell proves it, as 0,5 does and 1,234 does not."""
    texts = [column for column in columns if is_text(column)]
    if any(pc.any(pc.match_substring(column, ".")).as_py() for column in texts):
        return False
    with_commas = (column.filter(pc.match_substring(column, ",")) for column in texts)
    return any(
        not pc.all(pc.match_substring_regex(cells, _GROUPED_THOUSANDS), min_count=0).as_py()
        for cells in with_commas
    )


def numbers(name: str, column: pa.Array, decimal_comma: bool = False) -> np.ndarray:
    if not is_text(column):
        values = _floats(column)
    else:
        text = pc.replace_substring(column, ",", ".") if decimal_comma else column
        try:
            values = _floats(text)
        except pa.ArrowInvalid:
            values = np.array([_number(cell) for cell in text.to_pylist()])
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        cell = column[int(bad[0])].as_py()
        raise UserError(
            f"Row {bad[0] + 1} of the column '{name}' holds "
            f"{'nothing' if cell in (None, '') else repr(cell)}, which is not a plain, finite "
            "number. Mend or remove the row, or choose the columns with --features."
        )
    return values


def _floats(column: pa.Array) -> np.ndarray:
    is_narrow = column.type in (pa.float16(), pa.float32())
    floats = column if is_narrow else pc.cast(column, pa.float64(), safe=False)
    return floats.to_numpy(zero_copy_only=False)


def _number(cell: str | None) -> float:
    text = (cell or "").replace("−", "-").lower()
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return np.nan


def vectors(name: str, column: pa.Array) -> np.ndarray:
    if is_text(column):
        rows = [_vector(name, row, cell) for row, cell in enumerate(column.to_pylist(), 1)]
        column = pa.array(rows, pa.large_list(pa.float64()))
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    if len(odd := np.flatnonzero(lengths != lengths[0])):
        raise UserError(
            f"The column '{name}' has {lengths[0]} values in row 1 and {lengths[odd[0]]} in row "
            f"{odd[0] + 1}. Give every sample the same features."
        )
    return _floats(column.flatten()).reshape(len(column), lengths[0])


def _vector(name: str, row: int, cell: str | None) -> np.ndarray:
    inside = re.search(r"\[(.*)]", cell or "", re.DOTALL)
    try:
        return np.array(inside[1].replace(",", " ").split() if inside else [], dtype=float)
    except ValueError:
        cause = "was shortened with '...'" if "..." in str(cell) else "is not a list of numbers"
        raise UserError(
            f"Row {row} of the column '{name}' {cause}. Save one column for each feature, or "
            "save as Parquet."
        ) from None


def names(name: str, column: pa.Array) -> np.ndarray:
    """Labels or domains. Spaces around a name and its Unicode form make no difference."""
    cells = column.to_pylist()
    for row, cell in enumerate(cells):
        if isinstance(cell, bytes):
            cell = cell.decode("utf-8", "backslashreplace")
        if isinstance(cell, str):
            cell = cells[row] = unicodedata.normalize("NFC", cell.strip().replace("\xa0", " "))
        if cell is None or cell == "" or cell != cell or isinstance(cell, list | dict):
            raise UserError(
                f"Row {row + 1} of the column '{name}' must hold one name or number. "
                "Fill it in, or remove the row."
            )
    return np.array(cells, dtype=object)
