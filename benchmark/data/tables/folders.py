"""A folder of tables as one: a file for each site, or the partitions of a Parquet data set."""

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
from benchmark.common.errors import UserError
from benchmark.common.tables import FileTable, Lacking, Wanted
from benchmark.data.folders import IMAGE_SUFFIXES, NOTES, is_hidden
from benchmark.data.names import ColumnNames, column_key
from benchmark.data.tables import times
from benchmark.data.tables.columns import MAX_BYTES, read_cells

_TABLE = re.compile(r"(?i)\.(csv|tsv|parquet|pq|npz|npy|mat|pt|pth|safetensors)(\.gz)?$")
_NUMBERED_PART = re.compile(r"part[-._]|.*=")  # It is no site's name.
_MAY_BE_TABLE = re.compile(r"(?i)(?!readme|licen[cs]e|citation|notes).*\.(txt|jsonl|xlsx?)")
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def table_files(path: Path) -> list[Path]:
    """Return the files that make up a table, or none if a folder has other data, such as images."""
    files = [path, *find_sibling_files(path).values()] if path.is_file() else []
    for folder, subfolders, names in os.walk(path):
        if any(os.path.islink(Path(folder, name)) for name in subfolders):
            return []
        subfolders[:] = sorted(x for x in subfolders if not is_hidden(x))
        for name in sorted(x for x in names if not (is_hidden(x) or x.startswith("~$"))):
            if _TABLE.search(name):
                files.append(Path(folder, name))
            elif not (
                NOTES.fullmatch(name) or name in ("_SUCCESS", "_metadata", "_common_metadata")
            ):
                return []
    return files


def read_tables(
    path: Path,
    names: ColumnNames,
    lacking: Lacking,
    keep_empty_rows: bool = False,
    numeric: Wanted = None,
) -> FileTable:
    """Return the cells of a file, or of a folder's files joined in the order of their names."""
    if path.is_file():
        return read_cells(path, lacking, names.encoding, keep_empty_rows, numeric)
    if not (files := table_files(path)):
        raise UserError("It is no table, and no folder of tables. Give CSV or Parquet files.")
    for other in (x for x in sorted(path.rglob("[!.~]*")) if _MAY_BE_TABLE.fullmatch(x.name)):
        raise UserError(
            f"{other.relative_to(path)} may be a table, and is not named as CSV or Parquet. Save "
            "it as one of those, or move it out."
        )
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise UserError(f"It is over the limit of {MAX_BYTES >> 30} GiB. Take fewer rows.")
    parts, siblings = {}, {x for file in files for x in find_sibling_files(file).values()}
    for file in (each for each in files if each not in siblings):
        try:
            parts[file.relative_to(path)] = _read_part(path, file, names, lacking, keep_empty_rows)
        except UserError as error:
            raise UserError(f"{file.relative_to(path)}: {error}") from None
    guess = max(part.guess for part in parts.values())
    return FileTable(_join_tables({name: x.cells for name, x in parts.items()}, names), guess=guess)


def _read_part(
    folder: Path, file: Path, names: ColumnNames, lacking: Lacking, keep_empty_rows: bool
) -> FileTable:
    """Read one file of a folder, and add the columns that its path implies.

    Those are its KEY=VALUE folders, or else its site's name.
    """
    steps = file.relative_to(folder).parts
    pairs = (step.split("=", 1) for step in steps[:-1] if "=" in step)
    keys = {unquote(key): unquote(value) for key, value in pairs}
    if names.domain == "domain" and not _NUMBERED_PART.match(steps[0]):
        keys.setdefault("domain", _TABLE.sub("", steps[0]))
    read = read_cells(
        file, lambda header: lacking([*header, *keys]), names.encoding, keep_empty_rows
    )
    table, own = (
        _with_plain_times(_with_decimal_points(read.cells), names),
        {*map(column_key, read.cells.column_names)},
    )
    for name in (x for x in table.column_names if names.role_of(x) == "path" and len(table)):
        if str(table[name][0]).lower().endswith(IMAGE_SUFFIXES):
            raise UserError(
                "It lists images. Join such files in one manifest, with a column of domains; or, "
                "for their other columns alone, set columns.path=none."
            )
    for key, value in keys.items():
        if column_key(key) not in own:
            table = table.append_column(key, pa.repeat(value.replace(_NO_KEY, ""), len(table)))
    return FileTable(table, guess=read.guess)


def _with_decimal_points(table: pa.Table) -> pa.Table:
    """Return the table with decimal points, since one site may write commas and another points."""
    columns = {at: cells.plain_column(column) for at, column in enumerate(table.columns)}
    texts = {at: empty_cells_to_nulls(x[:100]) for at, x in columns.items() if cells.is_text(x)}
    numeric = [at for at, top in texts.items() if cells.share_of_numbers(top) > 0.5]
    if cells.usual_decimal_mark(columns[at] for at in numeric) == ",":
        for at in numeric:
            table = table.set_column(
                at, table.field(at).name, cells.normalise_notation(columns[at], ",")[0]
            )
    return table


def _with_plain_times(table: pa.Table, names: ColumnNames) -> pa.Table:
    """Return the table with its dates parsed, since sites may write them in different orders."""
    for at, name in enumerate(table.column_names):
        if names.role_of(name) not in (None, "time") or names.has_codes(name):
            continue
        column = empty_cells_to_nulls(cells.plain_column(table[at]))
        if format := times.time_format(name, column, names.date_format):
            micro = pa.array(
                np.round(times.to_days(name, column, format) * 86400e6), from_pandas=True
            )
            kind = (pa.duration if format == times.DURATION else pa.timestamp)("us")
            table = table.set_column(at, name, micro.cast(pa.int64(), safe=False).cast(kind))
    return table


def _join_tables(tables: dict[Path, pa.Table], names: ColumnNames) -> pa.Table:
    """Stack the files' tables, matching their columns by name."""
    by_key: dict[str, dict[Path, pa.Array]] = defaultdict(dict)
    spelt: dict[str, str] = {}
    joined = {}
    for file, table in tables.items():
        for name, column in cells.columns_of(table).items():
            key = name if file in by_key.get(column_key(name), ()) else column_key(name)
            by_key[key][file] = column
            spelt.setdefault(key, name)
    for key, found in by_key.items():
        name, absent = spelt[key], [file for file in tables if file not in found]
        if absent and not (names.role_of(name) == "ignore" or cells.is_id_name(name)):
            raise UserError(
                f"{next(iter(found))} has a column '{name}', and {absent[0]} has not. Give all "
                f"files the same columns, or set columns.ignore=[{name}]."
            )
        kinds = {x.type for x in found.values() if x.null_count < len(x)}
        kind = kinds.pop() if len(kinds) == 1 else pa.large_string()
        whole = (found.get(file, pa.nulls(len(table))) for file, table in tables.items())
        joined[name] = pa.chunked_array([_cast_column(kind, name, column) for column in whole])
    return pa.table(joined, metadata=next(iter(tables.values())).schema.metadata)


def _cast_column(kind: pa.DataType, name: str, column: pa.Array) -> pa.Array:
    try:
        return column.cast(kind) if column.null_count < len(column) else pa.nulls(len(column), kind)
    except pa.ArrowException:
        raise UserError(f"Its files' column '{name}' differs in type. Save them alike.") from None
