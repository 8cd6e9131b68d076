"""A table, or a file of embeddings, as a data set. It is parsed once, into the cache."""

import json
import os
import re
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from benchmark.common.arrays import read_named_arrays
from benchmark.common.errors import UserError
from benchmark.common.files import digest, file_digest
from benchmark.common.tables import header_of
from benchmark.data.cache import cached_array
from benchmark.data.dataset import MAX_SUBGROUPS, Dataset, short_domain_names
from benchmark.data.folders import IMAGE_SUFFIXES
from benchmark.data.names import NO_COLUMN, ColumnNames, to_nfc
from benchmark.data.tables.columns import Column
from benchmark.data.tables.folders import read_tables, table_files
from benchmark.data.tables.parsing import ParsedTable, parse_table
from benchmark.store.files import DamagedFileError, read_arrays, read_json, write_arrays, write_json

# Increase this whenever a change to parsing gives different values, so that caches are rebuilt.
_PARSING_VERSION = 8
# A table with such a name probably describes the images beside it.
_IMAGE_METADATA_NAME = re.compile(r"(?i)metadata|labels|annotations|manifest")
# The search for images beside a table stops after this many files. A folder counts as ten.
_MAX_ENTRIES_SEARCHED = 20_000


def is_table(path: Path, names: ColumnNames) -> bool:
    """Return whether a path is a table or a folder of them. A manifest of images is not."""
    if path.is_dir():
        return bool(table_files(path))
    if not path.is_file() or names.path != "path":
        return path.is_file() and names.path == NO_COLUMN
    try:
        if read_named_arrays(path) is not None:
            return True
    except UserError:
        return True  # Reading it as a table gives the fitting message.
    with suppress(UserError, OSError, EOFError, LookupError, zlib.error):
        header = header_of(path, partial(names.missing_roles, names.required), names.encoding)
        return header is None or bool(names.missing_roles(["path"], header))
    return False


def open_table(path: Path, names: ColumnNames, cache_dir: Path) -> Dataset:
    """Return a table as a data set, parsing it only if the cache lacks it."""
    files = {os.path.relpath(x, path): file_digest(x) for x in table_files(path)}
    cached = cache_dir / "tables" / f"{digest([files, asdict(names), _PARSING_VERSION])}.npy"
    description_path = cached.with_suffix(".json")
    row_arrays_path = cached.with_suffix(".safetensors")

    def parse(file: BinaryIO) -> None:
        try:
            file_table = read_tables(path, names, partial(names.missing_roles, names.required))
            values, row_arrays, description = parse_table(file_table, path.name, names)
            del file_table
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        write_arrays(row_arrays_path, row_arrays)
        write_json(description_path, description)
        np.save(file, values)
        pa.default_memory_pool().release_unused()

    try:
        read_json(description_path), read_arrays(row_arrays_path)
    except (FileNotFoundError, DamagedFileError):
        cached.unlink(missing_ok=True)
    values = cached_array(cached, parse)
    description = read_json(description_path)
    row_arrays = read_arrays(row_arrays_path)
    if names.column("path") and path.is_file():
        _check_for_images(path, len(values))
    name = path.resolve().name if path.is_dir() else path.name.partition(".")[0] or path.name
    return build_dataset(to_nfc(name), names, (values, row_arrays, description))


def build_dataset(name: str, names: ColumnNames, table: ParsedTable) -> Dataset:
    """Return the data set that a parsed table describes."""
    values, row_arrays, description = table
    columns = tuple(Column(**each) for each in description["columns"])
    starts = np.cumsum([0, *(column.width for column in columns)])
    return Dataset(
        name=name,
        numeric_labels=row_arrays.get("quantity"),
        domains_are_periods=bool(names.column("time")),
        texts={
            x.name: json.loads(row_arrays[f"text {x.name}"].tobytes()) for x in columns if x.text
        },
        domains=tuple(description["domains"]),
        short_names=short_domain_names(description["domains"]),
        classes=tuple(description["classes"]),
        labels=row_arrays["label"],
        domain_ids=row_arrays["domain"],
        groups=row_arrays.get("group"),
        are_groups_stated=description["are_groups_stated"],
        min_count=names.min_count,
        images_digest=description["digest"],
        warnings=tuple(description["warnings"]),
        hashes=row_arrays["hash"],
        row_numbers=row_arrays["row"],
        values=values,
        columns=columns,
        subgroups={
            column.name: np.nan_to_num(values[:, start], nan=-1).astype(np.int32)
            for column, start in zip(columns, starts, strict=False)
            if 1 < len(column.categories or ()) <= MAX_SUBGROUPS
        },
    )


def _check_for_images(path: Path, n_rows: int) -> None:
    """Refuse a table that seems to describe images beside it, and not to be the data itself."""
    counts: Counter[tuple[str, ...]] = Counter()
    n_entries_seen = 0
    for folder, _, files in os.walk(path.parent):
        top_folder = Path(folder).relative_to(path.parent).parts[:1]
        counts[top_folder] += sum(name.lower().endswith(IMAGE_SUFFIXES) for name in files)
        n_entries_seen += 10 + len(files)
        if n_entries_seen > _MAX_ENTRIES_SEARCHED:
            break
    is_named = _IMAGE_METADATA_NAME.search(path.name) and counts.total() >= min(n_rows / 2, 1000)
    if is_named or n_rows in (*counts.values(), counts.total()):
        raise UserError(
            f"{path} lies beside {counts.total():,} images, and has no column called path. To "
            "train on them, add one that lists their files; on its own columns, set "
            "columns.path=none."
        )
