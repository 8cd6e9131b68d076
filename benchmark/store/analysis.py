"""What analysis reads of a study, and the small summary of its features that is kept with a table.

All of it may depend on the target, so no criterion imports it.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmark.common.errors import UserError
from benchmark.common.files import atomic, digest
from benchmark.store.candidates import CandidateTable
from benchmark.store.files import FORMAT_VERSION, DamagedFileError, check_version
from benchmark.store.runs import RunFolder
from benchmark.store.studies import StudyFolder

COUNTS_NAME = "features.parquet"
# Part of the format. The grid bounds the file's size, however many features there are.
V_STEPS, I_STEPS = 200, 20
_SHAPE = (V_STEPS + 1, V_STEPS + 1, I_STEPS + 1)
_COLUMNS = ("v_avail", "target_v_all", "informativeness")
_METADATA_KEY = b"shiftbed"


@dataclass(frozen=True, eq=False)
class FeatureCounts:
    counts: np.ndarray  # of features, by step of [V(E_avail), V(E_all), I]
    study: str
    estimator: str
    n_candidates: int


def _folder(table: CandidateTable) -> Path | None:
    return table.path.parent if table.path and table.path.is_file() else table.path


def run_folder(table: CandidateTable, run: str) -> RunFolder | None:
    """None if the table lies apart from its runs."""
    folder = _folder(table)
    found = StudyFolder(folder).run(run) if folder else None
    return found if found and found.path.is_dir() else None


def snapshot_bytes(folder: RunFolder, candidate: str) -> int:
    sizes = folder.file_sizes().items()
    return sum(size for name, size in sizes if name.startswith(f"snapshots/{candidate}."))


def per_feature_scores(
    table: CandidateTable, rows: pd.DataFrame
) -> Iterator[tuple[str, str, dict[str, np.ndarray]]]:
    """Run, candidate and scores, for each of these rows whose scores are there and whole."""
    if rows.empty or (folder := _folder(table)) is None:
        return
    study, key = StudyFolder(folder), digest(table.scoring, 8)
    for run, candidate in zip(rows["run"], rows["candidate"], strict=True):
        try:
            yield run, candidate, study.run(run).read_per_feature(key, candidate)
        except (OSError, DamagedFileError):
            continue


def write_feature_counts(folder: Path, counted: FeatureCounts) -> Path:
    """A row for each box of the grid that holds a feature."""
    boxes = np.nonzero(counted.counts)
    columns = {name: steps.astype(np.uint8) for name, steps in zip(_COLUMNS, boxes, strict=True)}
    notes = {
        "format_version": FORMAT_VERSION,
        "study": counted.study,
        "estimator": counted.estimator,
        "n_candidates": counted.n_candidates,
    }
    rows = pa.table(
        {**columns, "count": counted.counts[boxes]}, metadata={_METADATA_KEY: json.dumps(notes)}
    )
    with atomic(folder / COUNTS_NAME) as partial:
        pq.write_table(rows, partial, compression="zstd", compression_level=15)
    return folder / COUNTS_NAME


def read_feature_counts(table: CandidateTable) -> FeatureCounts | None:
    """The counts stored beside a table, if any."""
    folder = _folder(table)
    if folder is None or not (path := folder / COUNTS_NAME).is_file():
        return None
    remedy = "Store it again with: shiftbed theory store"
    try:
        with pq.ParquetFile(path) as file:
            rows = file.read()
        notes = json.loads((rows.schema.metadata or {}).get(_METADATA_KEY, "{}"))
        check_version(path, notes.get("format_version"))
        counts = np.zeros(_SHAPE, np.int64)
        counts[tuple(rows[name].to_numpy() for name in _COLUMNS)] = rows["count"].to_numpy()
        counted = FeatureCounts(counts, notes["study"], notes["estimator"], notes["n_candidates"])
    except UserError:
        raise
    except (pa.ArrowException, ValueError, LookupError, OSError):
        raise UserError(f"{path} is cut off or damaged. {remedy}") from None
    if counted.study != table.study.name:
        raise UserError(f"{path} is of another study than the table beside it. {remedy}")
    return counted
