"""Whether a sweep fits on the disk."""

from dataclasses import dataclass

from tqdm import tqdm

from benchmark.common.files import nearest_existing
from benchmark.common.machine import free_bytes
from benchmark.training.footprint import footprint
from sweeps.planning import Sweep


@dataclass(frozen=True)
class Need:
    runs: int  # bytes under `out`
    caches: int  # bytes under `cache_dir`
    shortfall: str  # empty if it fits


def disk_need(sweep: Sweep, runs_left: int, at_once: int) -> Need:
    if not runs_left:
        return Need(0, 0, "")
    setting, out = sweep.setting, sweep.folder.path.parent
    cache_dir = setting.request.cache_dir
    sizes = footprint(sweep.dataset, setting.protocol, setting.execution, cache_dir)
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
