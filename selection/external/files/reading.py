"""From a file of any supported kind to its samples. The content tells the kind, not the name."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors

from benchmark.common.arrays import read_named_arrays, squeezed
from benchmark.common.errors import UserError
from benchmark.common.tables import read_table
from benchmark.store.files import check_version
from selection.external.files.columns import samples_of
from selection.external.files.samples import IS_VALIDATION, FeatureFile, Names


def read_samples(path: Path, names: Names) -> FeatureFile:
    if not path.is_file():
        cause = "It is not a file" if path.exists() else "There is no such file"
        raise UserError(f"{cause}. Give an npz, safetensors, Parquet or CSV file.")
    samples = _read(path, names)
    return samples if samples.is_validation is None else _training_rows(samples)


def _read(path: Path, names: Names) -> FeatureFile:
    if (arrays := read_named_arrays(path)) is not None:
        if path.name.endswith(".sources.safetensors"):
            with safetensors.safe_open(path, framework="numpy") as file:
                check_version(path, (file.metadata() or {}).get("format_version", 1))
        features, labels, domains = (
            squeezed(arrays[names.find(part, list(arrays), "array")](), ndim)
            for part, ndim in (("features", 2), ("labels", 1), ("domains", 1))
        )
        flags = arrays[IS_VALIDATION]() if IS_VALIDATION in arrays else None
        return FeatureFile(features, labels, domains, is_validation=flags)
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
