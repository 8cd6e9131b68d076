"""Each side runs in a process of its own, so that its peak memory is its own."""

import json
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmark.common.machine import default_cache_dir
from benchmark.data.opening import DataRequest, open_dataset


@dataclass(frozen=True, eq=False)
class Place:
    data_dir: Path
    scratch: Path
    weights: str  # pretrained or random
    domainbed: Path  # a clone, which may not be there
    kept: Path  # for caches that a row takes as full
    forecasts: list = field(default_factory=list)  # of each sweep: its name, and two times

    def pacs(self):
        return open_dataset(DataRequest("PACS", self.data_dir, default_cache_dir()))

    def sample(self, per_domain):
        """A folder PACS, with so many images drawn from each domain."""
        pacs, root = self.pacs(), self.scratch / f"sample-{per_domain}" / "PACS"
        for domain, name in enumerate(() if root.exists() else pacs.domains):
            for row in np.random.default_rng(0).choice(
                pacs.rows_of(domain), per_domain, replace=False
            ):
                folder = root / name / pacs.classes[pacs.labels[row]]
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(pacs.paths[row], folder / Path(pacs.paths[row]).name)
        return root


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
    amount: float  # of work that can't be avoided, in the unit of its limit
    limit: str  # a key of ceilings.measure's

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


def keep_to_one_core():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def _tree_bytes(process, shared_once=False):
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                memory = member.memory_full_info() if shared_once else member.memory_info()
                total += getattr(memory, "pss", memory.rss)
    return total


def own_peak_bytes():
    # Linux's ru_maxrss starts from the parent's peak.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _with_peak(function, arguments):
    return *function(*arguments), own_peak_bytes()


def apart(function, *arguments):
    """`function` returns (seconds, answer)."""
    print(f"  {function.__module__.rpartition('.')[2]}: {function.__name__}", file=sys.stderr)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return Side(*pool.submit(_with_peak, function, arguments).result())


def whole(
    module, *words, code=None, shared_once=False, stdout=sys.stderr, stderr=None, **environment
):
    """`python -m module`, with all the processes that it starts, from the folder `code` if given.

    `shared_once` divides shared pages among their processes, which is slow to read.
    """
    print(f"  {code or 'ours'}: {module}", *words, file=sys.stderr)
    if code:
        environment |= {"PYTHONPATH": str(code), "PYTHONDONTWRITEBYTECODE": "1"}
    command, start, peak = [sys.executable, "-m", module, *map(str, words)], time.perf_counter(), 0
    with psutil.Popen(
        command, stdout=stdout, stderr=stderr, cwd=code, env=os.environ | environment
    ) as process:
        while process.poll() is None:
            peak = max(peak, _tree_bytes(process, shared_once))
            with suppress(psutil.TimeoutExpired):
                process.wait(10 if shared_once else 0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Side(time.perf_counter() - start, None, peak)


def run_with_estimate(place, work, *words, **options):
    """A sweep of ours, whose time is noted beside its forecast."""
    command = [sys.executable, "-m", "shiftbed", "sweep", *map(str, words), "dry_run=true"]
    expected = json.loads(subprocess.check_output(command))["expected_seconds"]
    side = whole("shiftbed", "sweep", *words, **options)
    place.forecasts.append((work, expected, side.seconds))
    return side


def print_table(lines):
    for index, cells in enumerate(lines):
        print("| " + " | ".join(cells) + " |", flush=True)
        if index == 0:
            print("|---" * len(cells) + "|")
    print()
