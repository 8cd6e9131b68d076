"""Small sweeps and small data sets for tests."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmark.store.studies import find_tables
from sweeps.commands import main
from sweeps.composing import compose_config
from sweeps.jobs import JobRunner
from sweeps.planning import plan_sweep

ROOT = Path(__file__).parent.parent
# Settings under which a folder of tiny images trains in a moment.
TINY = ["preset=digits", "image_size=8", "steps=21", "candidate_every=10", "seeds=0"]


def plan(out, *overrides):
    config = compose_config([f"out={out}", "device=cpu", "threads=1", *overrides])
    return plan_sweep(config, "a test")


def sweep_here(out, *overrides):
    """Do a sweep's jobs in this process, which saves starting workers."""
    sweep = plan(out, *overrides)
    sweep.record()
    workbench = JobRunner(sweep.context, sweep.context.execution.device)
    for job in sweep.jobs:
        outcome = workbench.run_job(job)
        assert outcome.state == "done", outcome.reason
    return sweep


def rows_of(out):
    (table,) = find_tables(Path(out))
    return table.rows


def main_of(name):
    """A subcommand as a function from its words to the exit status, in this process."""
    return lambda words=(): main([name, *map(str, words)])


def command(module, *arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        **{"capture_output": True, "text": True, "cwd": ROOT, "timeout": 600, **options},
    )


def write_images(root, domains=("a", "b", "c"), classes=("x", "y"), count=12, size=8, seed=0):
    """root/domain/class/N.png: noise, with one bright row for each class."""
    random = np.random.default_rng(seed)
    for domain in domains:
        for row, label in enumerate(classes):
            (root / domain / label).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                pixels = random.integers(0, 160, (size, size, 3), dtype=np.uint8)
                pixels[row % size] += 90
                Image.fromarray(pixels).save(root / domain / label / f"{index}.png")
    return root


def stand_in_program(monkeypatch, folder, name, script):
    """A shell script that is found before any real program of this name."""
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
