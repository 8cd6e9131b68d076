"""The disk that a sweep will take, worked out before anything is trained or fetched."""

from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from benchmark.common.files import nearest_existing
from benchmark.common.machine import free_bytes
from benchmark.config import Execution, Protocol
from benchmark.data.dataset import Dataset
from benchmark.data.split import VALIDATION_SHARE
from benchmark.inputs import samples_of
from sweeps.planning import Sweep

# Configs, metrics, the log and the folders themselves, in whole disk blocks.
_SMALL_FILES = 64 * 1024
_SCORE_BYTES_PER_FEATURE = 32
_LABEL_BYTES_PER_SAMPLE = 7


@dataclass(frozen=True)
class Need:
    runs: int  # bytes under `out`
    caches: int  # bytes under `cache_dir`
    shortfall: str  # empty if it fits


def disk_need(sweep: Sweep, runs_left: int, at_once: int) -> Need:
    if not runs_left:
        return Need(0, 0, "")
    context, out = sweep.context, sweep.folder.path.parent
    cache_dir = context.request.cache_dir
    sizes = footprint(sweep.dataset, context.protocol, context.execution, cache_dir)
    runs = runs_left * sizes.run + min(at_once, runs_left) * sizes.checkpoint
    is_one_disk = nearest_existing(out).stat().st_dev == nearest_existing(cache_dir).stat().st_dev
    smaller = "keep_weights=false or keep_snapshots=false, or choose another out"
    for place, needed, remedy in (
        (out, runs + is_one_disk * sizes.caches, smaller),
        (cache_dir, sizes.caches, "another cache_dir"),
    ):
        if needed > (free := free_bytes(place)):
            shortfall = (
                f"This sweep needs {tqdm.format_sizeof(needed, 'B')} in {place}, where "
                f"{tqdm.format_sizeof(free, 'B')} is free. Free some, or set {remedy}."
            )
            return Need(runs, sizes.caches, shortfall)
    return Need(runs, sizes.caches, "")


@dataclass(frozen=True)
class Footprint:
    run: int  # a finished run
    checkpoint: int  # beside it, while it runs
    caches: int  # still to be filled


def footprint(
    dataset: Dataset, protocol: Protocol, execution: Execution, cache_dir: Path
) -> Footprint:
    demands = samples_of(protocol).demands(dataset, cache_dir)
    backbone, caches = demands.trained, demands.cache_bytes
    width = backbone.n_features
    head = 4 * width * len(dataset.classes)
    weights = head + sum(tensor.nbytes for tensor in backbone.network.state_dict().values())
    snapshot = len(dataset) * (2 * width + _LABEL_BYTES_PER_SAMPLE)
    # The validation splits once, and one domain twice: as it is, and adapted.
    answered = len(dataset) * (VALIDATION_SHARE + 2 / len(dataset.domains))
    predictions = int(answered * (4 * len(dataset.classes) + _LABEL_BYTES_PER_SAMPLE))
    candidate = head + predictions + _SCORE_BYTES_PER_FEATURE * width
    candidate += execution.keep_snapshots * snapshot + execution.keep_weights * weights
    # Weights and Adam's two moments, twice while the new checkpoint replaces the old.
    return Footprint(
        _SMALL_FILES + candidate * len(protocol.candidate_steps()), 6 * weights, caches
    )
