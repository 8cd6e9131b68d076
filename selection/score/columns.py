"""Which of a table's columns are the features, the labels and the domains."""

import re
from collections import Counter
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmark.common.errors import UserError
from selection.score import cells
from selection.score.samples import IS_VALIDATION, Names, Samples, listed

_IDENTIFIER = re.compile(r"(.*[ _.-])?(id|uid|uuid|path|file|filename|filepath|url)s?", re.I)
_BOOKKEEPING = re.compile(
    r"|#|unnamed: \d+.*|__index_level_\d+__|level_\d+|(.*[ _.-])?(index|idx)|row|rowid|sample"
    r"|split|fold|labels?|class(es)?|targets?|domains?|(?-i:.*[a-z](Id|ID))",
    re.I,
)
Columns = dict[str, pa.Array]


def samples_of(table: pa.Table, names: Names) -> Samples:
    if not table.num_rows:
        raise UserError("It has no rows. Add one row for each sample.")
    columns = _columns(table)
    label, domain = (names.find(part, list(columns), "column") for part in ("labels", "domains"))
    labels, domains = cells.names(label, columns[label]), cells.names(domain, columns[domain])
    flags = columns.get(IS_VALIDATION)
    rest = {name: columns[name] for name in columns if name not in (label, domain, IS_VALIDATION)}
    # pandas stores a frame's index as columns, under whatever name it had.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    if names.features:
        chosen, notes = _named(rest, names.features), []
    else:
        chosen = _guessed({name: rest[name] for name in rest if name not in index}, names)
        notes = _notes(list(rest), chosen)
    features, feature_names = _features({name: rest[name] for name in chosen})
    ids = next((rest[name] for name in rest if _IDENTIFIER.fullmatch(name)), None)
    return Samples(
        features,
        labels,
        domains,
        feature_names,
        ids=None if ids is None else np.array([str(each) for each in ids.to_pylist()]),
        is_validation=None if flags is None else cells.numbers(IS_VALIDATION, flags),
        notes=notes,
    )


def _columns(table: pa.Table) -> Columns:
    columns = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        column = chunks.combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        if pa.types.is_string(column.type) or column.type == "string_view":
            column = column.cast(pa.large_string())
        if not name and cells.is_text(column) and pc.all(pc.equal(column, "")).as_py():
            continue  # A delimiter at the end of each line.
        if name in columns:
            raise UserError(f"Two columns are called '{name}'. Rename or remove one.")
        columns[name] = column
    return columns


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
        chosen = lists if len(lists) == 1 else [names.find("features", lists, "list column")]
    else:
        chosen = [name for name, column in columns.items() if _is_feature(name, column)]
    if not chosen:
        raise UserError(
            f"No column looks like a feature; it has {listed(list(columns))}. "
            "Choose the columns with --features."
        )
    return chosen


def _notes(present: list[str], chosen: list[str]) -> list[str]:
    notes = []
    if left := [name or "(unnamed)" for name in sorted(set(present) - set(chosen))]:
        notes.append(f"Not taken as features: {listed(left)}.")
    stems = {name: re.sub(r"\d+", "0", name) for name in chosen}
    stem, count = Counter(stems.values()).most_common(1)[0]
    if count > 1 and (odd := [name for name in chosen if stems[name] != stem]):
        notes.append(f"Taken as features, though named unlike the rest: {listed(odd)}.")
    return [f"{note} --features chooses the columns." for note in notes]


def _is_feature(name: str, column: pa.Array) -> bool:
    if _IDENTIFIER.fullmatch(name) or _BOOKKEEPING.fullmatch(name) or not cells.is_numeric(column):
        return False
    return not _counts_rows(column)


def _counts_rows(column: pa.Array) -> bool:
    try:
        values = np.sort(pc.cast(column, pa.int64()).to_numpy())
    except pa.ArrowException:
        return False
    return bool((np.diff(values) == 1).all())


def _features(columns: Columns) -> tuple[np.ndarray, list[str] | None]:
    for name, column in columns.items():
        if len(columns) == 1 and cells.is_list(column):
            return cells.vectors(name, column), None
        if not (cells.is_text(column) or cells.is_numeric(column)):
            raise UserError(
                f"The column '{name}' holds {column.type}. Give --features either columns of "
                "numbers or one column of lists."
            )
    decimal_comma = cells.has_decimal_commas(list(columns.values()))
    values = [cells.numbers(name, column, decimal_comma) for name, column in columns.items()]
    return np.stack(values, axis=1), list(columns)
