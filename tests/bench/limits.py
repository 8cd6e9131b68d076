"""How scoring grows with its input, and how quickly commands answer."""

import os
import subprocess
import sys

import numpy as np
import psutil

from selection import measure
from tests.bench import first_run, scoring, tables
from tests.bench.harness import apart, own_peak_bytes, run_with_estimate, timed
from tests.sweeping import ROOT

_DOMAINNET_SAMPLES = 400_000
_COMPILE = """
import numpy as np, selection
from benchmark.inputs.augment import draws, on_cpu
selection.measure(np.arange(40, dtype="f2")[:, None], [0] * 40, [0, 1] * 20)
drawn = draws.draw(np.random.default_rng(0), np.full((1, 2), 8), 8)
on_cpu.augment(np.zeros((1, 8, 8, 3), np.uint8), np.arange(1), drawn, [0], [1])
"""


def grown(path, shape):
    features, labels, domains = scoring.load(path)
    measure(features[:, :8], labels, domains)
    if shape == "10 × the samples":
        features, labels, domains = (
            np.tile(features, (10, 1)),
            np.tile(labels, 10),
            np.tile(domains, 10),
        )
    elif shape == "10 × the features":
        features = np.tile(features, (1, 10))
    elif shape.startswith("DomainNet"):
        random = np.random.default_rng(0)
        features = features[random.integers(len(features), size=_DOMAINNET_SAMPLES)]
        labels, domains = (random.integers(n, size=len(features)) for n in (345, 5))
    before = psutil.Process().memory_info().rss
    seconds, _ = timed(measure, features, labels, domains, repeats=1 if len(features) > 1e5 else 5)
    return seconds, (features.shape, own_peak_bytes() - before)


def growth(place):
    if not (path := place.scratch / "pacs.npz").exists():
        apart(scoring.save_features, place)
    shapes = ("PACS", "10 × the samples", "10 × the features", "DomainNet: 345 classes, 5 sources")
    sides = [apart(grown, path, shape) for shape in shapes]
    yield ["Scoring", "Features", "Time", "Time over PACS's", "Memory beyond the input"]
    for shape, side in zip(shapes, sides, strict=True):
        size, extra = side.answer
        ratio = f"{side.seconds / sides[0].seconds:.1f}×"
        yield [
            shape,
            "{:,} × {:,}".format(*size),
            f"{side.seconds:.2f} s",
            ratio,
            f"{extra / 1e6:.0f} MB",
        ]


def _python(*arguments, repeats=3, **environment):
    options = {"check": True, "capture_output": True, "cwd": ROOT, "env": os.environ | environment}
    return timed(lambda: subprocess.run([sys.executable, *arguments], **options), repeats=repeats)[
        0
    ]


def commands(place):
    cold = {"NUMBA_CACHE_DIR": str(place.scratch / "numba")}
    times = {
        "`python -c 'import torch'`, for scale": _python("-c", "import torch"),
        "`shiftbed sweep --help`": _python("-m", "shiftbed", "sweep", "--help"),
        "`shiftbed report results`": _python("-m", "selection.report", "results"),
        "Compiling the kernels, once": _python("-c", _COMPILE, repeats=1, **cold)
        - _python("-c", _COMPILE, **cold),
    }
    if (place.scratch / "runs" / "out").exists():
        again = first_run.sweep(place, "runs", *first_run.whole_pacs(place))
        times["The finished 400-run sweep, started again to redraw its page"] = again.seconds
    yield ["Command", "Time"]
    for name, seconds in times.items():
        yield [name, f"{seconds:.2f} s"]


def forecasts(place):
    table = tables.write(place.scratch / "forecast.csv", 20_000)
    for work, *words in (
        ["The demo"],
        ["A table of 20,000 rows and 100 columns", f"dataset={table}"],
    ):
        folders = (f"{key}={place.scratch / 'forecast' / key}" for key in ("out", "cache_dir"))
        run_with_estimate(place, work, *words, *folders)
    yield ["Sweep", "Foretold", "Taken", "Foretold over taken"]
    for work, expected, taken in place.forecasts:
        yield [work, f"{expected:,} s", f"{taken:,.0f} s", f"{expected / taken:.2f}×"]
