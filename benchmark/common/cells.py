"""A table's cells as numbers, lists of numbers or names."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmark.common.errors import UserError

_SPACERS = " '’\xa0\u2009\u202f"
_NUMBER = r"^[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?$"
# By decimal mark, where "" is an unknown one: what may part thousands, and a number so parted.
_GROUPERS = {".": f"[,{_SPACERS}]", ",": f"[.{_SPACERS}]", "": f"[{_SPACERS}]"}
_GROUPED = {
    mark: rf"^[-+−]?[1-9]\d{{0,2}}({grouper}\d\d)*({grouper}\d{{3}})+([{mark or '.'}]\d*)?$"
    for mark, grouper in _GROUPERS.items()
}
Columns = dict[str, pa.Array]


def columns_of(table: pa.Table) -> Columns:
    """By name, each in one piece and of a plain type."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_string(column.type) or column.type == "string_view":
            column = column.cast(pa.large_string())
        column = column.combine_chunks()
        if not name and is_text(column) and not _any(column, "."):
            continue  # A delimiter at the end of each line.
        if name in columns:
            raise UserError(f"Two columns are called '{name}'. Rename or remove one.")
        columns[name] = getattr(column, "storage", column)
    return columns


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_list(column: pa.Array) -> bool:
    if is_text(column):
        return _any(column[:1], r"^(tensor\(|array\()?\[\s*[-+.\d]")
    return hasattr(column, "flatten") and hasattr(column.type, "value_type") and _is_real(column)


def is_numeric(column: pa.Array) -> bool:
    """One number among text makes a damaged feature, which must not be dropped as text."""
    if is_text(column):
        is_word = _any(column[:1], "(?i)^(-?inf|nan|true|false)$")
        return is_word or any(_any(column, pattern) for pattern in (_NUMBER, *_GROUPED.values()))
    return not hasattr(column.type, "value_type") and _is_real(column)


def _is_real(column: pa.Array) -> bool:
    kind = getattr(column.type, "value_type", column.type)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _any(column: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def in_plain_notation(columns: Columns) -> tuple[Columns, list[str]]:
    """With decimal points and no grouping of thousands, and the names of the columns that had it.

    1,234 is read as its column proves, or else as all the others do, or else is left as it is.
    """
    texts = {name: column for name, column in columns.items() if is_text(column)}
    if not any(_any(column, rf"[,{_SPACERS}]|\.\d+\.") for column in texts.values()):
        return columns, []
    marks = {name: _proven_decimal_mark(column) for name, column in texts.items()}
    proven = set(marks.values()) - {""}
    plain, grouped = dict(columns), []
    for name, column in texts.items():
        mark = marks[name] or (min(proven) if len(proven) == 1 else "")
        if _any(column, _GROUPED[mark]):
            ungrouped = pc.replace_substring_regex(column, _GROUPERS[mark], "")
            column = pc.if_else(pc.match_substring_regex(column, _GROUPED[mark]), ungrouped, column)
            grouped.append(name)
        plain[name] = pc.replace_substring(column, ",", ".") if mark == "," else column
    return plain, grouped


def _proven_decimal_mark(column: pa.Array) -> str:
    """The one under which more cells are numbers: 0,5 and 1.234.567 tell, and 1,234 does not."""
    points, commas = (
        pc.match_substring_regex(
            column, rf"{_GROUPED[mark]}|^[-+−]?\d*[{mark}]\d*([eE][-+]?\d+)?$"
        ).true_count
        for mark in ".,"
    )
    return "." if points > commas else "," if commas > points else ""


def numbers(name: str, column: pa.Array) -> np.ndarray:
    """Of a column in plain notation."""
    try:
        values = _floats(column)
    except pa.ArrowInvalid:
        values = np.array([_number(cell) for cell in column.to_pylist()])
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        cell = column[int(bad[0])].as_py()
        cause = "which is not a plain, finite number. Mend or remove the row"
        if re.match(_GROUPED["."], str(cell)):
            cause = "whose comma may mark decimals or thousands. Save it without grouped thousands"
            cause += " and with decimal points"
        raise UserError(
            f"Row {bad[0] + 1} of the column '{name}' holds "
            f"{'nothing' if cell in (None, '') else repr(cell)}, {cause}, or leave the column out."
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
