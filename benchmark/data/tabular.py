"""A table, or a file of embeddings, as a data set. It is parsed once, into the cache."""

import hashlib
import zlib
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmark.common import cells
from benchmark.common.arrays import read_named_arrays
from benchmark.common.errors import UserError
from benchmark.common.files import digest, file_digest
from benchmark.common.tables import header_of
from benchmark.data.cache import cached_array
from benchmark.data.checks import check_classes, check_numbers
from benchmark.data.dataset import MOST_SUBGROUPS, Dataset, Sample, initials
from benchmark.data.features import feature_columns, giveaways, repeat_by_chance
from benchmark.data.names import ColumnNames, composed
from benchmark.data.rows import Column, as_matrix, read_cells, row_hashes, texts
from benchmark.store.files import DamagedFileError, read_arrays, read_json, write_arrays, write_json

# Raise this when a file gives other numbers.
_PARSING_VERSION = 4
_REQUIRED = ("label", "domain")


def is_table(path: Path, names: ColumnNames) -> bool:
    """Any file but a manifest, which is text with a column of paths."""
    if not path.is_file() or names.path != "path":
        return False
    try:
        if read_named_arrays(path) is not None:
            return True
    except UserError:
        return True  # Reading it as a table gives the fitting message.
    with suppress(UserError, OSError, EOFError, zlib.error):
        header = header_of(path, partial(names.lacking, _REQUIRED))
        return header is None or bool(names.lacking(["path"], header))
    return False


def open_table(path: Path, names: ColumnNames, cache_dir: Path) -> Dataset:
    cached = (
        cache_dir / "tables" / f"{digest([file_digest(path), asdict(names), _PARSING_VERSION])}.npy"
    )
    about_path, ids_path = cached.with_suffix(".json"), cached.with_suffix(".safetensors")

    def parse(file: BinaryIO) -> None:
        try:
            values, ids, about = _parsed(path, names)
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
    columns = tuple(Column(**each) for each in about["columns"])
    starts = np.cumsum([0, *(column.width for column in columns)])
    return Dataset(
        name=composed(path.name.partition(".")[0] or path.name),
        domains=tuple(about["domains"]),
        short_names=initials(about["domains"]),
        classes=tuple(about["classes"]),
        labels=ids["label"],
        domain_ids=ids["domain"],
        groups=ids.get("group"),
        images_digest=about["digest"],
        warnings=tuple(about["warnings"]),
        hashes=ids["hash"],
        row_numbers=ids["row"],
        values=values,
        columns=columns,
        subgroups={
            column.name: np.nan_to_num(values[:, start], nan=-1).astype(np.int32)
            for column, start in zip(columns, starts, strict=False)
            if 1 < len(column.categories or ()) <= MOST_SUBGROUPS
        },
    )


def _parsed(
    path: Path, names: ColumnNames
) -> tuple[np.ndarray, dict[str, np.ndarray], dict[str, Any]]:
    table, warnings = read_cells(path, partial(names.lacking, _REQUIRED))
    names.check(_REQUIRED, table.column_names)
    if not table.num_rows:
        raise UserError("It has no rows. Add one for each sample under the header.")
    parts = {names.part_of(name): table[at] for at, name in enumerate(table.column_names)}
    (classes, labels), (domains, domain_ids) = (
        _numbered(getattr(names, x), parts[x]) for x in _REQUIRED
    )
    check_numbers("It", len(domains), len(classes))
    pairs = np.unique(domain_ids * len(classes) + labels)
    present = [Sample(domains[x // len(classes)], classes[x % len(classes)], "", "") for x in pairs]
    warnings += check_classes(path.name, present)
    columns, left_out = feature_columns(table, names)
    # DomainBed's order: by domain, and then by class.
    order = np.lexsort((labels, domain_ids))
    values = as_matrix(table, columns, order)
    ids = {"label": labels[order], "domain": domain_ids[order], "row": order + 1}
    ids["hash"] = np.arange(len(values)) if repeat_by_chance(values) else row_hashes(values)
    if "group" in parts:
        ids["group"] = _group_hashes(parts["group"])[order]
    about = {
        "classes": classes,
        "domains": domains,
        "columns": list(map(asdict, columns)),
        "warnings": [*warnings, *left_out, *giveaways(values, ids["label"], columns)],
        "digest": digest(
            [hashlib.sha256(values.data).hexdigest(), [(x.categories, x.width) for x in columns]],
            32,
        ),
    }
    return values, ids, about


def _numbered(name: str, column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The sorted names, and each row's number among them."""
    found, codes = texts(cells.plain_column(column))
    names, numbers = np.unique(found, return_inverse=True)
    if len(empty := np.flatnonzero(np.isin(found, ["", "nan"])[codes])):
        raise UserError(f"Its row {empty[0] + 1} has no {name}. Complete the row, or remove it.")
    return names.tolist(), numbers[codes].astype(np.int64)


def _group_hashes(column: pa.ChunkedArray) -> np.ndarray:
    """No group means a group of one."""
    found, codes = texts(cells.plain_column(column))
    names = np.array(found, dtype=object)[codes]
    alone = np.flatnonzero(names == "")
    names[alone] = [f"row {row}" for row in alone]
    return (pd.util.hash_array(names) >> 4).astype(np.int64)
