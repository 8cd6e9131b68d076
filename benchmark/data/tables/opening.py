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

# Raise this when a file gives other numbers.
_PARSING_VERSION = 8
_ABOUT_IMAGES = re.compile(r"(?i)metadata|labels|annotations|manifest")
_ENTRIES_TO_SEE = 20_000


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
    about_path, ids_path = cached.with_suffix(".json"), cached.with_suffix(".safetensors")

    def parse(file: BinaryIO) -> None:
        try:
            read = read_tables(path, names, partial(names.missing_roles, names.required))
            values, ids, about = parse_table(read, path.name, names)
            del read
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        write_arrays(ids_path, ids)
        write_json(about_path, about)
        np.save(file, values)
        pa.default_memory_pool().release_unused()

    try:
        read_json(about_path), read_arrays(ids_path)
    except (FileNotFoundError, DamagedFileError):
        cached.unlink(missing_ok=True)
    values, about, ids = cached_array(cached, parse), read_json(about_path), read_arrays(ids_path)
    if names.column("path") and path.is_file():
        _check_for_images(path, len(values))
    name = path.resolve().name if path.is_dir() else path.name.partition(".")[0] or path.name
    return build_dataset(to_nfc(name), names, (values, ids, about))


def build_dataset(name: str, names: ColumnNames, table: ParsedTable) -> Dataset:
    """Return the data set that a parsed table describes."""
    values, ids, about = table
    columns = tuple(Column(**each) for each in about["columns"])
    starts = np.cumsum([0, *(column.width for column in columns)])
    return Dataset(
        name=name,
        quantities=ids.get("quantity"),
        domains_are_periods=bool(names.column("time")),
        texts={x.name: json.loads(ids[f"text {x.name}"].tobytes()) for x in columns if x.text},
        domains=tuple(about["domains"]),
        short_names=short_domain_names(about["domains"]),
        classes=tuple(about["classes"]),
        labels=ids["label"],
        domain_ids=ids["domain"],
        groups=ids.get("group"),
        are_groups_stated=about["are_groups_stated"],
        min_count=names.min_count,
        images_digest=about["digest"],
        warnings=tuple(about["warnings"]),
        hashes=ids["hash"],
        row_numbers=ids["row"],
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
    site_predictions = 0
    for folder, _, files in os.walk(path.parent):
        top = Path(folder).relative_to(path.parent).parts[:1]
        counts[top] += sum(name.lower().endswith(IMAGE_SUFFIXES) for name in files)
        if (site_predictions := site_predictions + 10 + len(files)) > _ENTRIES_TO_SEE:
            break
    is_named = _ABOUT_IMAGES.search(path.name) and counts.total() >= min(n_rows / 2, 1000)
    if is_named or n_rows in (*counts.values(), counts.total()):
        raise UserError(
            f"{path} lies beside {counts.total():,} images, and has no column called path. To "
            "train on them, add one that lists their files; on its own columns, set "
            "columns.path=none."
        )
