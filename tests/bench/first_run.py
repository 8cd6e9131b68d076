"""What a CPU user first waits for, from an empty cache, against the latest release."""

import io
import shutil
import subprocess
import sys
import tarfile
from dataclasses import replace
from functools import cache

import numpy as np

from benchmark.devices import has_bf16
from tests.bench.ceilings import forward_flop
from tests.bench.harness import Row, run_with_estimate, whole
from tests.sweeping import ROOT, rows_of

RELEASE = "396abd7"
RESNET, DINO = "timm/resnet50.a1_in1k", "facebook/dinov2-small"
SAMPLED = 512  # images of each domain
_PEER, _RUNS = "Latest release", "The `probe` sweep's 400 runs and report, with full caches"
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


def sweep(place, name, *settings, code=None, work=""):
    """The runs and the cache of each `name` are its own."""
    folders = (f"{key}={place.scratch / name / key}" for key in ("out", "cache_dir"))
    words = [*folders, "device=cpu", f"weights={place.weights}", *settings]
    if work:
        return run_with_estimate(place, work, *words)
    return whole("shiftbed", "sweep", *words, code=code)


def whole_pacs(place):
    return "dataset=PACS", f"data_dir={place.data_dir}", "preset=probe"


def embeddings_of(place, name):
    (path,) = (place.scratch / name).glob("cache_dir/embeddings/*.npy")
    return path


def _distance(place, name, peer):
    mine, theirs = (np.load(embeddings_of(place, each)) for each in (name, peer))
    return np.linalg.norm(mine - theirs) / np.linalg.norm(theirs)


def _probe_sweep(place, name, *settings, **options):
    side = sweep(place, name, *whole_pacs(place), *settings, **options)
    rows = rows_of(place.scratch / name / "out")
    return replace(side, answer=rows.groupby(["algorithm", "target", "seed"]).val_acc.mean())


def _probe_row(place, work, mine, theirs, flop_of_an_image, limit):
    n_images, layer = len(place.pacs()), 2 * 2048 * 128
    flop = 400 * layer * (2 * 501 * 96 + 2 * n_images) + n_images * flop_of_an_image
    difference = np.abs(mine.answer - theirs.answer).mean()
    return Row(work, _PEER, mine, theirs, difference, 0.01, flop, limit)


def probe_rows(place):
    if code := released_code(place):
        theirs = _probe_sweep(place, "released", code=code)
        for precision in _PRECISIONS:
            work = f"First `probe` sweep of PACS, {precision}"
            mine = _probe_sweep(place, precision, f"precision={precision}", work=work)
            yield _probe_row(place, work, mine, theirs, forward_flop(RESNET), precision)


def _with_full_caches(place, name, **options):
    """The release fills them, since today's code reads its files and it can't read today's."""
    words = [f"cache_dir={place.kept}", f"out={place.scratch / 'unused'}", "prepare_only=true"]
    code = released_code(place)
    whole(
        "shiftbed",
        "sweep",
        *whole_pacs(place),
        f"weights={place.weights}",
        "device=cpu",
        *words,
        code=code,
    )
    for part in ("digests", "embeddings"):
        shutil.copytree(place.kept / part, place.scratch / name / "cache_dir" / part)
    return _probe_sweep(place, name, **options)


@cache
def probe_runs(place):
    return _with_full_caches(place, "runs", work=_RUNS)


def probe_run_rows(place):
    if code := released_code(place):
        theirs = _with_full_caches(place, "released-runs", code=code)
        yield _probe_row(place, _RUNS, probe_runs(place), theirs, 0, "fp32")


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
