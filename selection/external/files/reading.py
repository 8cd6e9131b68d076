"""From a file of any supported kind to its samples. The content tells the kind, not the name."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmark.common.errors import UserError
from benchmark.common.tables import read_table
from selection.external.files.arrays import read_npz, read_safetensors
from selection.external.files.columns import samples_of
from selection.external.files.samples import IS_VALIDATION, FeatureFile, Names


def read_samples(path: Path, names: Names) -> FeatureFile:
    if not path.is_file():
        cause = "It is not a file" if path.exists() else "There is no such file"
        raise UserError(f"{cause}. Give an npz, safetensors, Parquet or CSV file.")
    samples = _read(path, names)
    return samples if samples.is_validation is None else _training_rows(samples)


def _read(path: Path, names: Names) -> FeatureFile:
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return read_npz(path, names)
    if start[4:] == b"\0\0\0\0{":  # The length of a JSON header, and its first letter.
        return read_safetensors(path, names)
    if start.startswith((b"\x93NUMPY", b"\x80")):
        raise UserError(
            "It is a single array or a pickle. Save it with "
            "np.savez(FILE, features=..., labels=..., domains=...)."
        )
    table = read_table(path, names.lacking)
    samples = samples_of(table.cells, names)
    return replace(samples, notes=table.warnings + samples.notes)


def _training_rows(samples: FeatureFile) -> FeatureFile:
    """As a sweep scores its snapshots."""
    flags = np.asarray(samples.is_validation)
    lengths = {part.shape[:1] for part in (samples.features, samples.labels, samples.domains)}
    if lengths != {flags.shape} or not np.isin(flags, (0, 1)).all() or flags.all():
        raise UserError(
            f"The features, labels, domains and {IS_VALIDATION} must have one entry for each "
            f"sample, and {IS_VALIDATION} must be true or false, and false for some. Mend them."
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
