"""Read a study's features for analysis, and store a small summary of them beside its table.

All of this may depend on the target, so no selection criterion imports it.

A *study* is the set of runs that share a data set and a protocol, and a *candidate* is one
checkpoint of one run. The *target* is the test domain. A feature's *variation* V is how much its
distribution within a class differs between domains: V(E_avail) over the training domains, and
V(E_all) with the target too. Its *informativeness* I is how much it differs between classes.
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
# The histogram divides the range from 0 to 1 into this many steps of V and of I, so its file's size
# does not depend on the number of features. Changing them changes the stored format.
V_STEPS = 200
I_STEPS = 20
_SHAPE = (V_STEPS + 1, V_STEPS + 1, I_STEPS + 1)
# These hold a bin's steps of V(E_avail), V(E_all) and I.
_COLUMNS = ("v_avail", "target_v_all", "informativeness")
_METADATA_FIELDS = ("study", "estimator", "n_candidates")


@dataclass(frozen=True, eq=False)
class FeatureCounts:
    """A histogram of a study's features by variation and informativeness."""

    counts: np.ndarray  # of features, by step of [V(E_avail), V(E_all), I]
    study: str  # its name
    estimator: str  # how V and I were estimated: "paper" or "per-feature"
    n_candidates: int  # whose features are counted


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
    study = StudyFolder(table.folder)
    key = scoring_key(table.scoring)  # a hash of the settings by which V and I were measured
    for run, candidate in zip(rows["run"], rows["candidate"], strict=True):
        try:
            yield run, candidate, study.run(run).read_per_feature(key, candidate)
        except (OSError, DamagedFileError):
            continue


def write_feature_counts(folder: Path, histogram: FeatureCounts) -> Path:
    """Write the histogram as Parquet, with a row for each non-empty bin, and return the path."""
    bins = np.nonzero(histogram.counts)
    columns = {name: steps.astype(np.uint8) for name, steps in zip(_COLUMNS, bins, strict=True)}
    metadata = {name: getattr(histogram, name) for name in _METADATA_FIELDS}
    rows = pa.table({**columns, "count": histogram.counts[bins]})
    # `level` is that of the compression.
    write_bytes(folder / COUNTS_NAME, as_parquet(rows, metadata, level=15))
    return folder / COUNTS_NAME


def read_feature_counts(table: CandidateTable) -> FeatureCounts | None:
    """Return the histogram that is stored beside a table, or None if there is none."""
    if table.folder is None or not (path := table.folder / COUNTS_NAME).is_file():
        return None
    remedy = "Store it again with: shiftbed theory store"
    try:
        rows, metadata = read_parquet(path)
        counts = np.zeros(_SHAPE, np.int64)
        counts[tuple(rows[name].to_numpy() for name in _COLUMNS)] = rows["count"].to_numpy()
        histogram = FeatureCounts(counts, *(metadata[name] for name in _METADATA_FIELDS))
    except (DamagedFileError, LookupError):
        raise UserError(f"{path} is cut off or damaged. {remedy}") from None
    if histogram.study != table.study.name:
        raise UserError(f"{path} belongs to a different study from the table beside it. {remedy}")
    return histogram
