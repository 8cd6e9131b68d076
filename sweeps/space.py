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
_SMALL_FILES = 64 * 1024
_SCORE_BYTES_PER_FEATURE = 32
_LABEL_BYTES_PER_SAMPLE = 7


@dataclass(frozen=True)
class DiskNeed:
    """The disk space that a sweep needs, in bytes."""

    runs: int = 0  # under `out`
    caches: int = 0  # under `cache_dir`, still to be filled
    checkpoints: int = 0  # under `out`, while the sweep runs


def disk_shortfall_message(needs: Sequence[DiskNeed], out: Path, cache_dir: Path) -> str:
    """Return an error message if the sweeps together do not fit on the disk; else ""."""
    runs = sum(each.runs for each in needs) + max(each.checkpoints for each in needs)
    caches = sum(each.caches for each in needs)
    is_one_disk = nearest_existing(out).stat().st_dev == nearest_existing(cache_dir).stat().st_dev
    smaller = "keep_weights=false or keep_snapshots=false, or choose another folder with out="
    for place, needed, remedy in (
        (out, runs + caches if is_one_disk else runs, smaller),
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
    head = 4 * width * len(dataset.classes)
    weights = head + sum(tensor.nbytes for tensor in backbone.network.state_dict().values())
    snapshot = len(dataset) * (2 * width + _LABEL_BYTES_PER_SAMPLE)
    # The validation splits are predicted once, and the target twice: as it is, and adapted.
    n_predictions = len(dataset) * (VALIDATION_SHARE + 2 / len(dataset.domains))
    predictions = int(n_predictions * (4 * len(dataset.classes) + _LABEL_BYTES_PER_SAMPLE))
    candidate = head + predictions + _SCORE_BYTES_PER_FEATURE * width
    if execution.keep_snapshots:
        candidate += snapshot
    if execution.keep_weights:
        candidate += weights
    run = _SMALL_FILES + candidate * len(protocol.candidate_steps())
    # A checkpoint holds the weights and Adam's two moments, and is on disk twice while it is saved.
    checkpoint = 2 * 3 * weights
    return DiskNeed(n_runs * run, needs.cache_bytes, min(n_parallel, n_runs) * checkpoint)
