"""Estimates of the disk space that a sweep needs, made before any training or weight download."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from benchmark.common.files import nearest_existing
from benchmark.common.machine import free_bytes
from benchmark.data.split import VALIDATION_SHARE
from sweeps.planning import Sweep

# This covers configs, metrics, the log and the folders themselves, in whole disk blocks.
_SMALL_FILE_BYTES_PER_RUN = 64 * 1024
# A candidate stores several scores for each feature, such as its V and I.
_SCORE_BYTES_PER_FEATURE = 32
# These hold a sample's label (4), its domain (2) and whether it is for validation (1).
_LABEL_BYTES_PER_SAMPLE = 7


@dataclass(frozen=True)
class DiskNeed:
    """The disk space that a sweep needs, in bytes.

    `out` and `cache_dir` are the settings that name the folders for results and for caches. A
    *checkpoint* here is the file from which an unfinished run resumes.
    """

    runs: int = 0  # under `out`
    caches: int = 0  # under `cache_dir`, still to be filled
    checkpoints: int = 0  # under `out`, while the sweep runs


def disk_shortfall_message(needs: Sequence[DiskNeed], out: Path, cache_dir: Path) -> str:
    """Return an error message if the sweeps together do not fit on the disk; else ""."""
    runs = sum(each.runs for each in needs) + max(each.checkpoints for each in needs)
    caches = sum(each.caches for each in needs)
    is_one_disk = nearest_existing(out).stat().st_dev == nearest_existing(cache_dir).stat().st_dev
    remedy_for_out = (
        "keep_weights=false or keep_snapshots=false, or choose another folder with out="
    )
    for place, needed, remedy in (
        (out, runs + caches if is_one_disk else runs, remedy_for_out),
        (cache_dir, caches, "another cache_dir"),
    ):
        if needed > (free := free_bytes(place)):
            return (
                f"This sweep needs {tqdm.format_sizeof(needed, 'B')} in {place}, where "
                f"{tqdm.format_sizeof(free, 'B')} is free. Free some, or set {remedy}."
            )
    return ""


def estimate_disk_need(sweep: Sweep, n_runs: int, n_parallel: int) -> DiskNeed:
    """Estimate the space for `n_runs` more runs, of which `n_parallel` train at the same time."""
    if not n_runs:
        return DiskNeed()
    dataset = sweep.dataset
    protocol = sweep.context.protocol
    execution = sweep.context.execution
    needs = sweep.feed.resource_needs()
    backbone = needs.backbone
    width = backbone.n_features
    # The head is the last linear layer. It is in float32, and a snapshot's features in float16.
    head_bytes = 4 * width * len(dataset.classes)
    weight_bytes = head_bytes + sum(
        tensor.nbytes for tensor in backbone.network.state_dict().values()
    )
    snapshot_bytes = len(dataset) * (2 * width + _LABEL_BYTES_PER_SAMPLE)
    # The validation splits are predicted once, and the target twice: as it is, and adapted.
    n_predictions = len(dataset) * (VALIDATION_SHARE + 2 / len(dataset.domains))
    prediction_bytes = int(n_predictions * (4 * len(dataset.classes) + _LABEL_BYTES_PER_SAMPLE))
    candidate_bytes = head_bytes + prediction_bytes + _SCORE_BYTES_PER_FEATURE * width
    if execution.keep_snapshots:
        candidate_bytes += snapshot_bytes
    if execution.keep_weights:
        candidate_bytes += weight_bytes
    run_bytes = _SMALL_FILE_BYTES_PER_RUN + candidate_bytes * len(protocol.candidate_steps())
    # A checkpoint holds the weights and Adam's two moments, and is on disk twice while it is saved.
    checkpoint_bytes = 2 * 3 * weight_bytes
    return DiskNeed(
        n_runs * run_bytes, needs.cache_bytes, min(n_parallel, n_runs) * checkpoint_bytes
    )
