"""What this machine offers: cores, memory, disk and a place for caches."""

import atexit
import ctypes
import gc
import os
import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

from benchmark.common.files import nearest_existing


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def default_cache_dir() -> Path:
    if configured := os.environ.get("SHIFTBED_CACHE"):
        return Path(configured).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shiftbed"


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(nearest_existing(path)).free


def output_of(*command: str) -> str:
    """Return a program's standard output, or "" if it is missing, fails or hangs."""
    try:
        result = subprocess.run(command, capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return result.stdout.decode(errors="replace")


@cache
def _cpuinfo_field(name: str) -> str:
    """Return a field of /proc/cpuinfo, or "" if there is none."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")


def processor_name() -> str:
    return _cpuinfo_field("model name") or platform.processor() or platform.machine()


def has_cpu_flag(instructions: str) -> bool:
    """Return whether Linux lists this CPU flag. On other systems, return False."""
    return instructions in _cpuinfo_field("flags").split()


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, which it would unmap and fault in again at every step."""
    if libc := _glibc():
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # glibc's numbers for these options
        libc.mallopt(mmap_max, 0)  # Take large blocks from the heap too.
        libc.mallopt(trim_threshold, -1)  # Never shrink the heap.
        libc.mallopt(arena_max, 1)  # Let all threads share one heap.


def collect_less_often() -> None:
    """Run the garbage collector less often, and skip its search at exit.

    Python would otherwise search everything that libraries define for cycles, as they load and
    again at exit.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def release_freed_memory() -> None:
    """Return freed memory to the system, so that other processes can use it."""
    gc.collect()
    if libc := _glibc():
        libc.malloc_trim(0)
