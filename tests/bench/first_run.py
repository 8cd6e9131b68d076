"""What a CPU user first waits for, from an empty cache, against the latest release."""

import io
import subprocess
import sys
import tarfile
import time
from dataclasses import replace

import numpy as np

from benchmark.devices import has_bf16
from tests.bench.ceilings import forward_flop
from tests.bench.harness import Row, whole
from tests.sweeping import ROOT, rows_of

RELEASE = "6bc10d1"
RESNET, DINO = "timm/resnet50.a1_in1k", "facebook/dinov2-small"
SAMPLED = 512  # images of each domain
_PEER = "Latest release"
_PRECISIONS = ("fp32", "bf16") if has_bf16("cpu") else ("fp32",)


def released_code(place):
    if not (folder := place.scratch / "release").exists():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        if archive.returncode:
            print(f"  Skipped: this is no clone with the commit {RELEASE}.", file=sys.stderr)
            return None
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        # A package, so that the installed cards are not read beside these.
        ((folder / "datasets").rename(folder / "shiftbed_datasets") / "__init__.py").touch()
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        for code in (folder, None):  # Neither side is timed while it compiles its kernels.
            demo = ["weights=random", "algorithms=ERM", "seeds=0", "targets=U", "steps=3"]
            sweep(place, f"demo-{bool(code)}", *demo, code=code)
    return folder


def sweep(place, name, *settings, code=None):
    """The runs and the cache of each `name` are its own."""
    folders = (f"{key}={place.scratch / name / key}" for key in ("out", "cache_dir"))
    command = ["sweeps"] if code else ["shiftbed", "sweep"]
    return whole(*command, *folders, "device=cpu", f"weights={place.weights}", *settings, code=code)


def whole_pacs(place):
    return "dataset=PACS", f"data_dir={place.data_dir}", "preset=probe"


def embeddings_of(place, name):
    (path,) = (place.scratch / name).glob("cache_dir/embeddings/*.npy")
    return path


def _distance(place, name, peer):
    mine, theirs = (np.load(embeddings_of(place, each)) for each in (name, peer))
    return np.linalg.norm(mine - theirs) / np.linalg.norm(theirs)


def _probe_sweep(place, name, *settings, code=None):
    """The whole, and its parts before and after the embeddings are written."""
    start = time.time()
    side = sweep(place, name, *whole_pacs(place), *settings, code=code)
    embedded = embeddings_of(place, name).stat().st_mtime - start
    rows = rows_of(place.scratch / name / "out")
    side = replace(side, answer=rows.groupby(["algorithm", "target", "seed"]).val_acc.mean())
    parts = (replace(side, seconds=x, peak_bytes=0) for x in (embedded, side.seconds - embedded))
    return side, *parts


def probe_rows(place):
    if not (code := released_code(place)):
        return
    n_images, layer = len(place.pacs()), 2 * 2048 * 128
    embedding, probes = n_images * forward_flop(RESNET), 400 * layer * (2 * 501 * 96 + 2 * n_images)
    works = {
        "First `probe` sweep of PACS": embedding + probes,
        "… to the last ResNet-50 embedding": embedding,
        "… its 400 runs and report": probes,
    }
    theirs = _probe_sweep(place, "released", code=code)
    for precision in _PRECISIONS:
        mine = _probe_sweep(place, precision, f"precision={precision}")
        accuracy = (np.abs(mine[0].answer - theirs[0].answer).mean(), 0.01)
        vectors = (_distance(place, precision, "released"), 1e-3 if precision == "fp32" else 0.1)
        checks = (accuracy, vectors, accuracy)
        for (work, flop), *sides, check in zip(works.items(), mine, theirs, checks, strict=True):
            yield Row(f"{work}, {precision}", _PEER, *sides, *check, flop, precision)


def on_sample(place, backbone, precision):
    """A name and the settings for a probe on a sample of PACS."""
    settings = (
        f"dataset={place.sample(SAMPLED)}",
        f"backbone={backbone}",
        f"precision={precision}",
    )
    return f"{backbone}-{precision}", "preset=probe", *settings


def embedding_rows(place):
    if not (code := released_code(place)):
        return
    flop, (_, *settings) = 4 * SAMPLED * forward_flop(DINO), on_sample(place, DINO, "fp32")
    theirs = sweep(place, "released-dino", *settings, "prepare_only=true", code=code)
    for precision in _PRECISIONS:
        name, *settings = on_sample(place, DINO, precision)
        mine = sweep(place, name, *settings, "prepare_only=true")
        check = (_distance(place, name, "released-dino"), 1e-3 if precision == "fp32" else 0.1)
        work = f"Embed {4 * SAMPLED:,} images with DINOv2-small, {precision}"
        yield Row(work, _PEER, mine, theirs, *check, flop, precision)
