"""Read a study's features for analysis, and store a small summary of them beside its table.

All of this may depend on the target, so no selection criterion imports it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmark.common.errors import UserError
from benchmark.common.files import write_bytes
from benchmark.store.candidates import CandidateTable, as_parquet, read_parquet
from benchmark.store.files import DamagedFileError
from benchmark.store.runs import RunFolder
from benchmark.store.studies import StudyFolder, scoring_key

COUNTS_NAME = "features.parquet"
# Part of the format. The grid bounds the file's size, however many features there are.
V_STEPS, I_STEPS = 200, 20
_SHAPE = (V_STEPS + 1, V_STEPS + 1, I_STEPS + 1)
_COLUMNS = ("v_avail", "target_v_all", "informativeness")
_NOTES = ("study", "estimator", "n_candidates")


@dataclass(frozen=True, eq=False)
class FeatureCounts:
    """A histogram of a study's features by variation and informativeness."""

    counts: np.ndarray  # of features, by step of [V(E_avail), V(E_all), I]
    study: str
    estimator: str
    n_candidates: int


def snapshot_folder(table: CandidateTable, run: str, candidate: str) -> RunFolder | None:
    """Return the run's folder if it has a feature snapshot of this candidate, or None."""
    folder = StudyFolder(table.folder).run(run) if table.folder else None
    return folder if folder and folder.has_snapshot(candidate) else None


def snapshot_bytes(folder: RunFolder, candidate: str) -> int:
    sizes = folder.file_sizes().items()
    return sum(size for name, size in sizes if name.startswith(f"snapshots/{candidate}."))


def per_feature_scores(
    table: CandidateTable, rows: pd.DataFrame
) -> Iterator[tuple[str, str, dict[str, np.ndarray]]]:
    """Yield (run, candidate, scores) for each row whose per-feature scores are intact."""
    if rows.empty or table.folder is None:
        return
    study, key = StudyFolder(table.folder), scoring_key(table.scoring)
    for run, candidate in zip(rows["run"], rows["candidate"], strict=True):
        try:
            yield run, candidate, study.run(run).read_per_feature(key, candidate)
        except (OSError, DamagedFileError):
            continue


def write_feature_counts(folder: Path, counted: FeatureCounts) -> Path:
    """Write the histogram as Parquet, with a row for each non-empty bin, and return the path."""
    boxes = np.nonzero(counted.counts)
    columns = {name: steps.astype(np.uint8) for name, steps in zip(_COLUMNS, boxes, strict=True)}
    notes = {name: getattr(counted, name) for name in _NOTES}
    rows = pa.table({**columns, "count": counted.counts[boxes]})
    write_bytes(folder / COUNTS_NAME, as_parquet(rows, notes, level=15))
    return folder / COUNTS_NAME


def read_feature_counts(table: CandidateTable) -> FeatureCounts | None:
    """Return the histogram that is stored beside a table, or None if there is none."""
    if table.folder is None or not (path := table.folder / COUNTS_NAME).is_file():
        return None
    remedy = "Store it again with: shiftbed theory store"
    try:
        rows, notes = read_parquet(path)
        counts = np.zeros(_SHAPE, np.int64)
        counts[tuple(rows[name].to_numpy() for name in _COLUMNS)] = rows["count"].to_numpy()
        counted = FeatureCounts(counts, *(notes[name] for name in _NOTES))
    except (DamagedFileError, LookupError):
        raise UserError(f"{path} is cut off or damaged. {remedy}") from None
    if counted.study != table.study.name:
        raise UserError(f"{path} is of another study than the table beside it. {remedy}")
    return counted
