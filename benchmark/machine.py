"""What this machine offers: cores, devices and a place for caches."""

import ctypes
import os
import platform
import sys
from pathlib import Path

from benchmark.errors import UserError


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def default_cache_dir() -> Path:
    if chosen := os.environ.get("SHIFTBED_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shiftbed"


def find_device(wanted: str = "auto") -> str:
    """Turn `auto` into `cuda`, `mps` or `cpu`, and check that a named device is there."""
    import torch

    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if wanted == "auto":
        return next(kind for kind, there in present.items() if there)
    kind, _, index = wanted.partition(":")
    if kind not in present or (index and (kind != "cuda" or not index.isdigit())):
        raise UserError(f"Unknown device '{wanted}'. Choose auto, cpu, mps, cuda or cuda:N.")
    if not present[kind] or (index and int(index) >= torch.cuda.device_count()):
        raise UserError(f"PyTorch finds no {wanted} device here. Use device=auto or device=cpu.")
    return wanted


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        for line in cpuinfo.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, which it would unmap and fault in again at every step."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, -1)
        mallopt(arena_max, 1)
