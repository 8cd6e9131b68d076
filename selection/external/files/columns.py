"""Which of a table's columns are the features, the labels and the domains."""

import re
from collections import Counter
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from benchmark.common import cells
from benchmark.common.cells import Columns
from benchmark.common.errors import UserError
from selection.external.files.samples import IS_VALIDATION, PARTS, FeatureFile, Names, listed

_BOOKKEEPING = re.compile(
    r"|#|unnamed: \d+.*|__index_level_\d+__|level_\d+|(.*[ _.-])?(index|idx)|row|rowid|sample"
    r"|split|fold|labels?|class(es)?|targets?|domains?|(?-i:.*[a-z](Id|ID))",
    re.I,
)


def samples_of(table: pa.Table, names: Names) -> FeatureFile:
    label, domain = (names.find(part, table.column_names, "column") for part in PARTS)
    if not table.num_rows:
        raise UserError("It has no rows. Add one row for each sample.")
    columns = cells.columns_of(table)
    labels, domains = cells.names(label, columns[label]), cells.names(domain, columns[domain])
    flags = columns.get(IS_VALIDATION)
    rest = {name: columns[name] for name in columns if name not in (label, domain, IS_VALIDATION)}
    # pandas stores a frame's index as columns, under whatever name it had.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    if names.features:
        chosen = _named(rest, names.features)
    else:
        chosen = _guessed({name: rest[name] for name in rest if name not in index}, names)
    plain, grouped = cells.in_plain_notation({name: rest[name] for name in chosen})
    notes = [f"Read as numbers with grouped thousands: {listed(grouped)}."] if grouped else []
    if not names.features:
        plain = {name: column for name, column in plain.items() if not cells.counts_rows(column)}
        if not plain:
            raise UserError(
                f"No column looks like a feature; it has {listed(list(rest))}. "
                "Choose the columns with --features."
            )
        notes += _notes(list(rest), list(plain))
    features, feature_names = _features(plain)
    ids = next((rest[name] for name in rest if cells.IDENTIFIER.fullmatch(name)), None)
    return FeatureFile(
        features,
        labels,
        domains,
        feature_names,
        ids=None if ids is None else np.array([str(each) for each in ids.to_pylist()]),
        is_validation=None if flags is None else cells.numbers(IS_VALIDATION, flags),
        notes=notes,
    )


def _named(columns: Columns, wanted: str) -> list[str]:
    chosen: dict[str, None] = {}
    for pattern in [wanted] if wanted in columns else map(str.strip, wanted.split(",")):
        found = [name for name in columns if name == pattern or fnmatchcase(name, pattern)]
        if not found:
            raise UserError(
                f"No column matches '{pattern}'; it has {listed(list(columns))}. Mend --features."
            )
        chosen.update(dict.fromkeys(found))
    return list(chosen)


def _guessed(columns: Columns, names: Names) -> list[str]:
    if lists := [name for name, column in columns.items() if cells.is_list(column)]:
        return lists if len(lists) == 1 else [names.find("features", lists, "list column")]
    return [
        name
        for name, column in columns.items()
        if cells.is_numeric(column)
        and not (cells.IDENTIFIER.fullmatch(name) or _BOOKKEEPING.fullmatch(name))
    ]


def _notes(present: list[str], chosen: list[str]) -> list[str]:
    notes = []
    if left := [name or "(unnamed)" for name in sorted(set(present) - set(chosen))]:
        notes.append(f"Not taken as features: {listed(left)}.")
    stems = {name: re.sub(r"\d+", "0", name) for name in chosen}
    stem, count = Counter(stems.values()).most_common(1)[0]
    if count > 1 and (odd := [name for name in chosen if stems[name] != stem]):
        notes.append(f"Taken as features, though named unlike the rest: {listed(odd)}.")
    return [f"{note} --features chooses the columns." for note in notes]


def _features(columns: Columns) -> tuple[np.ndarray, list[str] | None]:
    for name, column in columns.items():
        if len(columns) == 1 and cells.is_list(column):
            return cells.vectors(name, column), None
        if not (cells.is_text(column) or cells.is_numeric(column)):
            raise UserError(
                f"The column '{name}' holds {column.type}. Give --features either columns of "
                "numbers or one column of lists."
            )
    try:
        values = [cells.numbers(name, column) for name, column in columns.items()]
    except UserError as error:
        raise UserError(f"{error} --features chooses the columns.") from None
    return np.stack(values, axis=1), list(columns)
