"""A table's cells as classes, sites, groups and features."""

import hashlib
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmark.common import cells
from benchmark.common.errors import UserError, some
from benchmark.common.files import digest
from benchmark.data.checks import check_classes, check_numbers, check_task
from benchmark.data.dataset import Sample
from benchmark.data.features import (
    check_giveaways,
    discrete_columns,
    feature_columns,
    repeat_by_chance,
    some_features,
    without_rare_values,
)
from benchmark.data.groups import are_arms, coded, found_note, identifiers, kept_together
from benchmark.data.names import NO_COLUMN, ColumnNames, one_spelling
from benchmark.data.rows import Column, as_matrix, row_hashes, texts, typed
from benchmark.data.table_folders import read_tables

REQUIRED = ("label", "domain")


def parsed(
    path: Path, names: ColumnNames
) -> tuple[np.ndarray, dict[str, np.ndarray], dict[str, Any]]:
    file = read_tables(path, names, partial(names.lacking, REQUIRED))
    table = file.cells
    names.check(REQUIRED, table.column_names)
    if not table.num_rows:
        raise UserError("It has no rows. Add one for each sample under the header.")
    parts = {names.part_of(name): table[at] for at, name in enumerate(table.column_names)}
    domains, sites = _numbered(names.domain, parts["domain"])
    classes, labels = _numbered(names.label, parts["label"], sites)
    file.check_classes(classes)
    check_task("It", dict(zip(classes, np.bincount(labels).tolist(), strict=True)), names.task)
    check_numbers("It", len(domains), len(classes))
    pairs = np.unique(sites * len(classes) + labels)
    present = [Sample(domains[x // len(classes)], classes[x % len(classes)], "", "") for x in pairs]
    warnings = [*file.warnings, *check_classes(path.name, present, "row")]
    stated = _group_hashes(parts["group"]) if "group" in parts else None
    if stated is not None and not names.group:
        arms = coded(*texts(cells.plain_column(parts["group"])))
        if arms and are_arms(arms.codes, sites):
            names, stated = replace(names, keep=[*names.keep, "group"]), None
    # DomainBed's order: by domain, and then by class.
    order = np.lexsort((labels, sites))
    ids = {"label": labels[order], "domain": sites[order], "row": order + 1}
    columns, values, notes = _features(table, names, ids, None if stated is None else stated[order])
    content = [hashlib.sha256(values.data).hexdigest(), [(x.categories, x.width) for x in columns]]
    is_thinned = names.min_count > 1 and any(x.categories for x in columns)
    about = {
        "classes": classes,
        "domains": domains,
        "columns": list(map(asdict, columns)),
        "are_groups_stated": stated is not None,
        "warnings": [*warnings, *notes],
        "digest": digest([*content, names.min_count] if is_thinned else content, 32),
    }
    return values, ids, about


def _features(
    table: pa.Table, names: ColumnNames, ids: dict[str, np.ndarray], stated: np.ndarray | None
) -> tuple[list[Column], np.ndarray, list[str]]:
    """The columns, their values and warnings. It adds each row's `hash` and `group` to `ids`."""
    order, labels, sites = ids["row"] - 1, ids["label"], ids["domain"]
    table = typed(table, lambda name: not (names.part_of(name) or names.has_codes(name)))
    columns, left_out = feature_columns(table, names)
    values = as_matrix(table, columns, order)
    copies = np.arange(len(values)) if repeat_by_chance(values) else row_hashes(values)
    discrete = discrete_columns(table, names, order)
    found = identifiers(discrete, labels, sites, copies)
    by = found[0] if found and stated is None and not names.group else None
    groups = kept_together(stated, discrete[by] if by else None, sites, copies)
    if groups is not None and names.group != NO_COLUMN:
        ids["group"] = groups
    people = order if groups is None else groups
    common = without_rare_values(values, columns, people, names.min_count)
    kept = some_features([column for column in common if column.name not in found])
    still_there = {column.name for column in kept}
    left_out += [column.name for column in columns if column.name not in still_there]
    if kept != columns:
        del values  # So that a large table is never held twice.
        values = as_matrix(table, kept, order)
        copies = np.arange(len(values)) if repeat_by_chance(values) else row_hashes(values)
    ids["hash"] = copies
    check_giveaways(values, labels, kept, [x.name for x in kept if names.keeps(x.name)])
    note = (
        f"These columns look like ids, and are left out: {some(left_out)}. If one is a feature, "
        "set columns.keep=[NAME]."
    )
    return kept, values, [*([note] if left_out else []), *([found_note(by)] if by else [])]


def _respelt(column: pa.ChunkedArray, sites: np.ndarray | None = None) -> tuple[list, np.ndarray]:
    """As `texts`, with one spelling for each name. Two that one of `sites` has stay apart."""
    found, codes = texts(cells.plain_column(column))
    uses = pd.DataFrame(
        {"code": codes, "site": codes if sites is None else sites}
    ).drop_duplicates()
    spelling = one_spelling((found[code], site) for code, site in uses.to_numpy().tolist())
    return [spelling[name] for name in found], codes


def _numbered(
    name: str, column: pa.ChunkedArray, sites: np.ndarray | None = None
) -> tuple[list[str], np.ndarray]:
    """The sorted names, and each row's number among them."""
    found, codes = _respelt(column, sites)
    names, numbers = np.unique(found, return_inverse=True)
    if len(empty := np.flatnonzero(np.isin(found, ["", "nan"])[codes])):
        raise UserError(f"Its row {empty[0] + 1} has no {name}. Complete the row, or remove it.")
    return names.tolist(), numbers[codes].astype(np.int64)


def _group_hashes(column: pa.ChunkedArray) -> np.ndarray:
    """No group means a group of one."""
    found, codes = _respelt(column)
    names = np.array(found, dtype=object)[codes]
    alone = np.flatnonzero(names == "")
    names[alone] = [f"row {row}" for row in alone]
    return (pd.util.hash_array(names) >> 4).astype(np.int64)
