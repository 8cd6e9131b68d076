"""A folder of tables as one: a file for each site, or the partitions of a Parquet data set.

A *site* is a domain, such as one hospital's rows. `names` holds the user's `columns.*` settings,
which give each column a role, such as "label", or None for a feature.
"""

import os
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from benchmark.common import cells
from benchmark.common.arrays import find_sibling_files
from benchmark.common.cells import empty_cells_to_nulls
from benchmark.common.csv_arrow import ColumnFilter
from benchmark.common.csv_parser import FindMissingColumns
from benchmark.common.errors import UserError
from benchmark.common.tables import FileTable
from benchmark.data.folders import IMAGE_SUFFIXES, NOTES, is_hidden
from benchmark.data.names import ColumnNames, column_key
from benchmark.data.tables import times
from benchmark.data.tables.columns import MAX_BYTES, read_cells

_TABLE_SUFFIX = re.compile(r"(?i)\.(csv|tsv|parquet|pq|npz|npy|mat|pt|pth|safetensors)(\.gz)?$")
_NUMBERED_PART = re.compile(r"part[-._]|.*=")  # Such a file or folder is not named after a site.
_MAY_BE_TABLE = re.compile(r"(?i)(?!readme|licen[cs]e|citation|notes).*\.(txt|jsonl|xlsx?)")
# Hive and Spark name a partition so if its key is null.
_MISSING_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


_MICROSECONDS_PER_DAY = 86400e6


def table_files(path: Path) -> list[Path]:
    """Return the files that make up a table, or none if a folder has other data, such as images."""
    # Sibling files hold the labels or domains of an array, as art_labels.npy for art_features.npy.
    files = [path, *find_sibling_files(path).values()] if path.is_file() else []
    for folder, subfolders, names in os.walk(path):
        if any(os.path.islink(Path(folder, name)) for name in subfolders):
            return []
        subfolders[:] = sorted(x for x in subfolders if not is_hidden(x))
        for name in sorted(x for x in names if not (is_hidden(x) or x.startswith("~$"))):
            # Any other file must be a note, such as a README, or one of Spark's markers.
            if _TABLE_SUFFIX.search(name):
                files.append(Path(folder, name))
            elif not (
                NOTES.fullmatch(name) or name in ("_SUCCESS", "_metadata", "_common_metadata")
            ):
                return []
    return files


def read_tables(
    path: Path,
    names: ColumnNames,
    find_missing: FindMissingColumns,
    keep_empty_rows: bool = False,
    numeric: ColumnFilter = None,
) -> FileTable:
    """Return the cells of a file, or of a folder's files joined in the order of their names.

    `find_missing` takes a header's names, and returns the needed columns that it lacks. `numeric`
    takes a column's name, and returns whether it may be read as numbers.
    """
    if path.is_file():
        return read_cells(path, find_missing, names.encoding, keep_empty_rows, numeric)
    if not (files := table_files(path)):
        raise UserError("It is not a table or a folder of tables. Give CSV or Parquet files.")
    for other in (x for x in sorted(path.rglob("[!.~]*")) if _MAY_BE_TABLE.fullmatch(x.name)):
        raise UserError(
            f"{other.relative_to(path)} may be a table, and is not named as CSV or Parquet. Save "
            "it as one of those, or move it out."
        )
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise UserError(f"It is over the limit of {MAX_BYTES >> 30} GiB. Take fewer rows.")
    parts = {}
    siblings = {x for file in files for x in find_sibling_files(file).values()}
    for file in (each for each in files if each not in siblings):
        try:
            parts[file.relative_to(path)] = _read_part(
                path, file, names, find_missing, keep_empty_rows
            )
        except UserError as error:
            raise UserError(f"{file.relative_to(path)}: {error}") from None
    guessed_encoding = max(part.guessed_encoding for part in parts.values())
    return FileTable(
        _join_tables({name: x.cells for name, x in parts.items()}, names),
        guessed_encoding=guessed_encoding,
    )


def _read_part(
    folder: Path,
    file: Path,
    names: ColumnNames,
    find_missing: FindMissingColumns,
    keep_empty_rows: bool,
) -> FileTable:
    """Read one file of a folder, and add the columns that its path implies.

    Those are its KEY=VALUE folders, or else its site's name.
    """
    path_parts = file.relative_to(folder).parts
    pairs = (part_name.split("=", 1) for part_name in path_parts[:-1] if "=" in part_name)
    implied_columns = {unquote(key): unquote(value) for key, value in pairs}
    if names.domain == "domain" and not _NUMBERED_PART.match(path_parts[0]):
        implied_columns.setdefault("domain", _TABLE_SUFFIX.sub("", path_parts[0]))
    file_table = read_cells(
        file,
        lambda header: find_missing([*header, *implied_columns]),
        names.encoding,
        keep_empty_rows,
    )
    table = _with_parsed_times(_with_decimal_points(file_table.cells), names)
    existing_keys = {*map(column_key, file_table.cells.column_names)}
    for name in (x for x in table.column_names if names.role_of(x) == "path" and len(table)):
        if str(table[name][0]).lower().endswith(IMAGE_SUFFIXES):
            raise UserError(
                "It lists images. Join such files in one manifest, with a column of domains; or, "
                "for their other columns alone, set columns.path=none."
            )
    for key, value in implied_columns.items():
        if column_key(key) not in existing_keys:
            table = table.append_column(
                key, pa.repeat(value.replace(_MISSING_PARTITION_VALUE, ""), len(table))
            )
    return FileTable(table, guessed_encoding=file_table.guessed_encoding)


def _with_decimal_points(table: pa.Table) -> pa.Table:
    """Return the table with decimal points, since one site may write commas and another points."""
    columns = {
        position: cells.plain_column(column) for position, column in enumerate(table.columns)
    }
    texts = {
        position: empty_cells_to_nulls(x[:100])
        for position, x in columns.items()
        if cells.is_text(x)
    }
    numeric = [
        position for position, first_cells in texts.items() if cells.is_mostly_numbers(first_cells)
    ]
    if cells.usual_decimal_mark(columns[position] for position in numeric) == ",":
        for position in numeric:
            table = table.set_column(
                position,
                table.field(position).name,
                cells.normalise_notation(columns[position], ",")[0],
            )
    return table


def _with_parsed_times(table: pa.Table, names: ColumnNames) -> pa.Table:
    """Return the table with its dates parsed, since sites may write them in different orders."""
    for position, name in enumerate(table.column_names):
        if names.role_of(name) not in (None, "time") or names.has_codes(name):
            continue
        column = empty_cells_to_nulls(cells.plain_column(table[position]))
        if format := times.time_format(name, column, names.date_format):
            microseconds = pa.array(
                np.round(times.to_days(name, column, format) * _MICROSECONDS_PER_DAY),
                from_pandas=True,
            )
            arrow_type = (pa.duration if format == times.DURATION else pa.timestamp)("us")
            table = table.set_column(
                position, name, microseconds.cast(pa.int64(), safe=False).cast(arrow_type)
            )
    return table


def _join_tables(tables: dict[Path, pa.Table], names: ColumnNames) -> pa.Table:
    """Stack the files' tables, matching their columns by name."""
    columns_by_key: dict[str, dict[Path, pa.Array]] = defaultdict(dict)
    first_spellings: dict[str, str] = {}
    joined = {}
    for file, table in tables.items():
        for name, column in cells.columns_of(table).items():
            key = name if file in columns_by_key.get(column_key(name), ()) else column_key(name)
            columns_by_key[key][file] = column
            first_spellings.setdefault(key, name)
    for key, columns_by_file in columns_by_key.items():
        name = first_spellings[key]
        absent = [file for file in tables if file not in columns_by_file]
        if absent and not (names.role_of(name) == "ignore" or cells.is_id_name(name)):
            raise UserError(
                f"{next(iter(columns_by_file))} has a column '{name}', and {absent[0]} does not. "
                f"Give all files the same columns, or set columns.ignore=[{name}]."
            )
        arrow_types = {x.type for x in columns_by_file.values() if x.null_count < len(x)}
        arrow_type = arrow_types.pop() if len(arrow_types) == 1 else pa.large_string()
        parts_of_column = (
            columns_by_file.get(file, pa.nulls(len(table))) for file, table in tables.items()
        )
        joined[name] = pa.chunked_array(
            [_cast_column(arrow_type, name, column) for column in parts_of_column]
        )
    return pa.table(joined, metadata=next(iter(tables.values())).schema.metadata)


def _cast_column(arrow_type: pa.DataType, name: str, column: pa.Array) -> pa.Array:
    try:
        return (
            column.cast(arrow_type)
            if column.null_count < len(column)
            else pa.nulls(len(column), arrow_type)
        )
    except pa.ArrowException:
        raise UserError(
            f"The column '{name}' has different types in its files. Save it with one type in all."
        ) from None
