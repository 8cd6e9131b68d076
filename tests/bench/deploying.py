"""`shiftbed deploy` from an empty cache: three sites of 500 images, and a new one of 500."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.bench.harness import apart, timed

_IMAGES = 500


def whole_command(place):
    pacs, root = place.pacs(), place.scratch / "deploy"
    for domain, name in enumerate(pacs.domains):
        for row in np.random.default_rng(0).choice(pacs.rows_of(domain), _IMAGES, replace=False):
            label, file = pacs.classes[pacs.labels[row]], Path(pacs.paths[row])
            folder = root / "new" if name == "sketch" else root / "sites" / name / label
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / f"{row}{file.suffix}")
    settings = [f"out={root / 'runs'}", f"cache_dir={root / 'cache'}", f"weights={place.weights}"]
    words = ["deploy", root / "sites", root / "model", "--site", root / "new", "device=cpu"]
    command = [sys.executable, "-m", "sweeps.commands", *words, *settings]
    return timed(lambda: subprocess.run(command, check=True, stdout=sys.stderr).returncode)


def costs(place):
    side = apart(whole_command, place)
    yield ["Command", "Time", "Peak memory, all processes"]
    yield ["`shiftbed deploy`", f"{side.seconds:.0f} s", f"{side.peak_bytes / 1e9:.1f} GB"]
