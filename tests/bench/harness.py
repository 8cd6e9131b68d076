"""Each side runs in a process of its own, so that its peak memory is its own."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmark.common.machine import default_cache_dir
from benchmark.data.opening import DataRequest, open_dataset


@dataclass(frozen=True)
class Place:
    data_dir: Path
    scratch: Path
    weights: str  # pretrained or random

    def pacs(self):
        return open_dataset(DataRequest("PACS", self.data_dir, default_cache_dir()))


@dataclass(frozen=True)
class Side:
    seconds: float
    answer: Any
    peak_bytes: int


@dataclass(frozen=True)
class Row:
    work: str
    peer_name: str
    ours: Side
    peer: Side
    difference: float  # between the two answers
    tolerance: float

    @property
    def agrees(self):
        return self.difference <= self.tolerance


def timed(function, *arguments, repeats=1):
    """The median time, and the answer."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        answer = function(*arguments)
        seconds.append(time.perf_counter() - start)
    return sorted(seconds)[repeats // 2], answer


def _tree_bytes(process):
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += member.memory_info().rss
    return total


def own_peak_bytes():
    # Linux's ru_maxrss starts from the parent's peak.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _with_peak(function, arguments):
    return *function(*arguments), own_peak_bytes()


def apart(function, *arguments):
    """`function` returns (seconds, answer). Processes that it starts count towards its memory."""
    print(f"  {function.__module__.rpartition('.')[2]}: {function.__name__}", file=sys.stderr)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(_pid).result())
        future, peak = pool.submit(_with_peak, function, arguments), 0
        while not wait([future], timeout=1).done:
            peak = max(peak, _tree_bytes(process))
        seconds, answer, own_peak = future.result()
    return Side(seconds, answer, max(peak, own_peak))


def _pid():
    return psutil.Process().pid


def print_table(lines):
    for index, cells in enumerate(lines):
        print("| " + " | ".join(cells) + " |", flush=True)
        if index == 0:
            print("|---" * len(cells) + "|")
    print()
