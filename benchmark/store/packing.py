"""Pack a study's predictions into one small file beside its table, and unpack them again.

A *study* is the set of runs that share a data set and a protocol. Its table has a row for each
*candidate*, which is one checkpoint of one run. A *part* is one split of a candidate's predictions,
such as `validation` or `target`.
"""

import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmark.common.errors import UserError
from benchmark.common.files import file_digest, inherit_privacy, write_bytes
from benchmark.common.label_types import LabelType
from benchmark.common.machine import default_cache_dir
from benchmark.store.candidates import TABLE_NAME, CandidateTable, as_parquet, read_parquet
from benchmark.store.files import DamagedFileError, lock_while_creating, write_arrays
from benchmark.store.studies import StudyFolder

PACKED_NAME = "predictions.parquet"
# A logit is stored as the square root of its gap to the largest, so small gaps are the most exact.
# That root is multiplied by this, and rounded.
_STEPS_PER_ROOT_GAP = 8
# Larger gaps are clipped, since such a class has a probability near 1e-7.
_MAX_GAP = 16
# Names from the file become parts of paths, so they must not lead out of a folder.
_SAFE_NAME = re.compile(r"\w[\w.+-]*")
# "ids" are rows of the data set. The types are little-endian integers, and "?" is bool.
_ARRAY_TYPES = {"ids": "<i4", "labels": "<i4", "domains": "<i2", "is_validation": "?"}
# It holds the names of the run, the candidate and the part, and then the part's arrays.
PredictionsPart = tuple[str, str, str, Mapping[str, np.ndarray]]


def _quantise_logits(logits: np.ndarray) -> bytes:
    """Quantise logits to one byte each, without changing the predicted class.

    The bytes are ordered class by class, which compresses better.
    """
    gaps = np.nan_to_num(logits.max(1, keepdims=True) - logits, posinf=0)
    steps = np.round(_STEPS_PER_ROOT_GAP * np.sqrt(gaps.clip(0, _MAX_GAP)))
    return np.maximum(steps, gaps > 0).astype(np.uint8).T.tobytes()


def _restore_logits(packed: bytes, n_classes: int) -> np.ndarray:
    """Undo `_quantise_logits`, up to rounding and a constant in each row."""
    steps = np.frombuffer(packed, np.uint8).reshape(n_classes, -1).T
    return -np.square(steps / _STEPS_PER_ROOT_GAP, dtype=np.float32)


def _array_types(label_type: LabelType) -> dict[str, str]:
    """Return the NumPy type of each array that is stored exactly, as numeric labels all are."""
    return (
        _ARRAY_TYPES
        if label_type.has_classes
        else {**_ARRAY_TYPES, "labels": "<f8", "logits": "<f8"}
    )


def write_packed(folder: Path, parts: Iterable[PredictionsPart], label_type: LabelType) -> None:
    """Write the predictions to one file, without the samples' groups, which are user data."""
    rows = []
    for run, candidate, part, arrays in parts:
        row: dict[str, str | bytes] = {"run": run, "candidate": candidate, "part": part}
        if label_type.has_classes:
            row["logits"] = _quantise_logits(arrays["logits"])
        # Runs share most of these, and Parquet stores a repeated value once.
        for name, dtype in _array_types(label_type).items():
            row[name] = arrays[name].astype(dtype).tobytes() if name in arrays else b""
        rows.append(row)
    if not rows:
        raise UserError("These candidates have no predictions. Give a sweep's own folder.")
    # There is no metadata, and `level` is that of the compression.
    write_bytes(folder / PACKED_NAME, as_parquet(pa.Table.from_pylist(rows), {}, level=15))


def unpack_to_cache(table: CandidateTable) -> StudyFolder | None:
    """Unpack the predictions that lie beside a stored table into the cache.

    Return a study whose runs hold nothing but predictions, or None if the table has none.
    """
    if not (table.path and table.path.is_file()):
        return None
    if not (packed := table.path.with_name(PACKED_NAME)).is_file():
        return None
    name = "".join(file_digest(each)[:12] for each in (packed, table.path))
    study = StudyFolder(default_cache_dir() / "predictions" / name)
    # If the packed file is private, so is its copy in the cache.
    with inherit_privacy(packed), lock_while_creating(study.path):
        if not (study.path / TABLE_NAME).exists():
            _unpack(packed, table, study)
            shutil.copyfile(table.path, study.path / TABLE_NAME)  # It marks the copy as complete.
    return study


def _unpack(packed: Path, table: CandidateTable, study: StudyFolder) -> None:
    rows, _ = read_parquet(packed)
    label_type = table.study.label_type
    for row in rows.to_pylist():
        if not all(_SAFE_NAME.fullmatch(row[name]) for name in ("run", "candidate", "part")):
            raise DamagedFileError(packed)
        if not label_type.has_classes and len(row["logits"]) < len(row["ids"]):
            continue  # Format 3 quantised numbers as if they were logits, which lost them.
        arrays = {
            name: np.frombuffer(row[name], dtype)
            for name, dtype in _array_types(label_type).items()
            if row[name]
        }
        if label_type.has_classes:
            arrays["logits"] = _restore_logits(row["logits"], label_type.n_outputs)
        else:
            arrays["logits"] = arrays["logits"].reshape(-1, 1)
        path = study.run(row["run"]).predictions_path(row["candidate"], row["part"])
        write_arrays(path, arrays)
