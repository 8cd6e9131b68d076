"""Reading features, labels and domains from an npz, safetensors, Parquet or CSV file.

Here, a *cell* is one value of a table, and the module `cells` parses columns of them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors

from benchmark.common import cells
from benchmark.common.arrays import matching_names, read_named_arrays, reshape_by_sample
from benchmark.common.cells import Columns
from benchmark.common.errors import UserError, join_first_few
from benchmark.common.tables import read_table
from benchmark.store.files import read_arrays

# This is the name of an optional array or column that marks the validation rows.
IS_VALIDATION = "is_validation"
PARTS = ("labels", "domains")  # the columns that every table must have
_NON_FEATURE_NAMES = re.compile(r"split|fold|labels?|class(es)?|targets?|domains?", re.I)


@dataclass(frozen=True, eq=False)
class FeatureFile:
    """The samples in a file of features, and notes for the user on how it was read."""

    features: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    feature_names: list[str] | None = None
    ids: np.ndarray | None = None  # such as paths; they show if two files hold the same samples
    is_validation: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ArrayNames:
    """The names of the arrays or columns that the user chose. None accepts the usual spellings."""

    features: str | None = None
    labels: str | None = None
    domains: str | None = None

    def matches(self, part: str, present: Sequence[str]) -> list[str]:
        """Return the names in `present` that could hold `part`: features, labels or domains."""
        given = getattr(self, part)
        if given is not None and given in present:
            return [given]
        if given is None:
            return matching_names(part, present)
        return [name for name in present if name.strip().casefold() == given.casefold()]

    def missing_parts(self, present: Sequence[str]) -> list[str]:
        """Return those of "labels" and "domains" that no name in `present` matches."""
        return [part for part in PARTS if not self.matches(part, present)]

    def find(self, part: str, present: Sequence[str], kind: str) -> str:
        """Return the one name that matches `part`. `kind`, such as "column", is for messages."""
        matching = self.matches(part, present)
        if len(matching) > 1:
            raise UserError(
                f"{quote_first_few(matching)} could each be the {part}. Choose with --{part}."
            )
        if not matching:
            raise UserError(
                f"There is no {kind} '{getattr(self, part) or part}'; it has "
                f"{quote_first_few(present)}. "
                f"Name the right one with --{part}."
            )
        return matching[0]


def quote_first_few(names: Sequence[str]) -> str:
    """Quote and join the first few names for a message."""
    return join_first_few((repr(name[:40]) for name in names), 8) or "none"


def samples_in_table(table: pa.Table, names: ArrayNames) -> FeatureFile:
    """Read the samples in a table, guessing the feature columns unless the user named them."""
    label, domain = (names.find(part, table.column_names, "column") for part in PARTS)
    if not table.num_rows:
        raise UserError("It has no rows. Add one row for each sample.")
    columns = cells.columns_of(table)
    labels = cells.parse_names(label, columns[label])
    domains = cells.parse_names(domain, columns[domain])
    flags = columns.get(IS_VALIDATION)
    rest = {name: columns[name] for name in columns if name not in (label, domain, IS_VALIDATION)}
    index_columns = cells.pandas_index_columns(table)
    if names.features:
        chosen = _matching_columns(rest, names.features)
    elif list_columns := [name for name, column in rest.items() if cells.is_list(column)]:
        chosen = (
            list_columns
            if len(list_columns) == 1
            else [names.find("features", list_columns, "list column")]
        )
    else:
        usable = (
            x for x in rest if cells.is_numeric(rest[x]) and not _NON_FEATURE_NAMES.fullmatch(x)
        )
        chosen = [name for name in usable if not cells.is_id(name, rest[name], index_columns)]
    if not chosen:
        raise UserError(
            f"No column looks like a feature; it has {quote_first_few(list(rest))}. "
            "Choose the columns with --features."
        )
    plain, with_separators = cells.in_plain_notation({name: rest[name] for name in chosen})
    notes = (
        [f"Read as numbers with grouped thousands: {quote_first_few(with_separators)}."]
        if with_separators
        else []
    )
    if not names.features and (
        left_out := sorted(x or "(unnamed)" for x in rest.keys() - set(chosen))
    ):
        notes.append(
            f"Not taken as features: {quote_first_few(left_out)}. --features chooses the columns."
        )
    features, feature_names = _feature_matrix(plain)
    ids = next((rest[name] for name in rest if cells.IDENTIFIER.fullmatch(name)), None)
    return FeatureFile(
        features,
        labels,
        domains,
        feature_names,
        ids=None if ids is None else np.array([str(each) for each in ids.to_pylist()]),
        is_validation=None if flags is None else cells.parse_numbers(IS_VALIDATION, flags),
        notes=notes,
    )


def _matching_columns(columns: Columns, wanted: str) -> list[str]:
    """Return the columns that match a name, or a comma-separated list of glob patterns."""
    chosen: dict[str, None] = {}
    for pattern in [wanted] if wanted in columns else map(str.strip, wanted.split(",")):
        matching = [name for name in columns if name == pattern or fnmatchcase(name, pattern)]
        if not matching:
            raise UserError(
                f"No column matches '{pattern}'; it has {quote_first_few(list(columns))}. Fix "
                "--features."
            )
        chosen.update(dict.fromkeys(matching))
    return list(chosen)


def _feature_matrix(columns: Columns) -> tuple[np.ndarray, list[str] | None]:
    """Return the matrix [samples, features], and the features' names (None for a list column)."""
    for name, column in columns.items():
        if len(columns) == 1 and cells.is_list(column):
            return cells.parse_vectors(name, column), None
        if not (cells.is_text(column) or cells.is_numeric(column)):
            raise UserError(
                f"The column '{name}' holds {column.type}. Give --features either columns of "
                "numbers or one column of lists."
            )
    try:
        values = [cells.parse_numbers(name, column) for name, column in columns.items()]
    except UserError as error:
        raise UserError(f"{error} --features chooses the columns.") from None
    return np.stack(values, axis=1), list(columns)


def read_samples(path: Path, names: ArrayNames) -> FeatureFile:
    """Read a file of features, leaving out any rows that it marks as validation rows."""
    if not path.is_file():
        cause = "It is not a file" if path.exists() else "There is no such file"
        raise UserError(f"{cause}. Give an npz, safetensors, Parquet or CSV file.")
    samples = _read(path, names)
    return samples if samples.is_validation is None else _training_rows(samples)


def _read(path: Path, names: ArrayNames) -> FeatureFile:
    if (arrays := read_named_arrays(path)) is not None:
        # A sweep stores a candidate's features on its source domains under such a name.
        if path.name.endswith(".sources.safetensors"):
            with safetensors.safe_open(path, framework="numpy") as file:
                if "format_version" in (file.metadata() or {}):
                    read_arrays(path)  # Verify a shiftbed snapshot's version and checksum.
        named = (names.find(part, list(arrays), "array") for part in ("features", *PARTS))
        # Each entry of `arrays` is a function that loads the array.
        features, labels, domains = reshape_by_sample(*(arrays[name]() for name in named))
        flags = arrays[IS_VALIDATION]() if IS_VALIDATION in arrays else None
        return FeatureFile(features, labels, domains, is_validation=flags)
    table = read_table(path, names.missing_parts)
    samples = samples_in_table(table.cells, names)
    return replace(samples, notes=table.warnings + samples.notes)


def _training_rows(samples: FeatureFile) -> FeatureFile:
    """Drop the validation rows, as a sweep does when it scores its snapshots."""
    flags = np.asarray(samples.is_validation)
    lengths = {part.shape[:1] for part in (samples.features, samples.labels, samples.domains)}
    if lengths != {flags.shape} or not np.isin(flags, (0, 1)).all() or flags.all():
        raise UserError(
            f"The features, labels, domains and {IS_VALIDATION} must have one entry for each "
            f"sample, and {IS_VALIDATION} must be true or false, and false for some. Fix them."
        )
    rows = np.flatnonzero(flags == 0)
    return replace(
        samples,
        features=samples.features[rows],
        labels=samples.labels[rows],
        domains=samples.domains[rows],
        ids=rows.astype(str) if samples.ids is None else samples.ids[rows],
        notes=[*samples.notes, f"Left out {len(flags) - len(rows)} rows marked {IS_VALIDATION}."],
    )
