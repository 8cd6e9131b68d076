"""`deploy` and `predict` on images, as whole commands, against the latest release."""

import json
import shutil
import sys

import numpy as np
import pandas as pd

from tests.bench.ceilings import forward_flop
from tests.bench.first_run import DINO, released_code
from tests.bench.harness import Row, whole

_PEER, _NEW_SITE = "Latest release", "sketch"


def _sites(place, count):
    """Three labelled sites, and a new one without its folders of classes."""
    sites, new = (place.scratch / "images" / name for name in ("sites", "new"))
    shutil.copytree(sample := place.sample(count), sites, ignore=shutil.ignore_patterns(_NEW_SITE))
    new.mkdir()
    for file in (sample / _NEW_SITE).glob("*/*"):
        shutil.copyfile(file, new / f"{file.parent.name}-{file.name}")
    return sites, new


def _backbone(root):
    description = json.loads((root / "model/model.json").read_text())
    return description.get("members", [description])[0]["config"]["protocol"]["backbone"]


def _command(*words, code, **options):
    return whole("sweeps.commands" if code else "shiftbed", *words, code=code, **options)


def _deploy(place, root, sites, new, settings, code=None):
    folders = (f"{key}={root / key}" for key in ("out", "cache_dir"))
    words = [sites, root / "model", "--site", new, *folders, f"weights={place.weights}", *settings]
    return _command("deploy", *words, "device=cpu", "precision=fp32", code=code)


def _predict(root, run, new, code=None):
    """With this side's own export of the run, since the release can't read our folders."""
    _command("export", run.parents[1], root / "one", "--run", run.name, code=code)
    words = [root / "one", new, "--probabilities", "--device", "cpu"]
    with (root / "answers.csv").open("wb") as file:
        side = _command("predict", *words, code=code, stdout=file)
    return side, pd.read_csv(root / "answers.csv").filter(regex="^p_").to_numpy()


def rows(place, count=500, settings=()):
    if not (code := released_code(place)):
        return
    (sites, new), ours, theirs = _sites(place, count), *(place.scratch / x for x in ("us", "them"))
    peer = _deploy(place, theirs, sites, new, settings, code)
    side = _deploy(place, ours, sites, new, [*settings, "--adapt"])
    # The sides blend and adapt by other rules, so what must agree is what their probes learn from.
    (cache,) = ours.glob("cache_dir/embeddings/*.npy")
    mine, released = (np.load(root / cache.relative_to(ours)) for root in (ours, theirs))
    check = (np.linalg.norm(mine - released) / np.linalg.norm(released), 1e-3)
    classes = [pd.read_csv(root / "model/predictions.csv")["class"] for root in (ours, theirs)]
    print(
        f"  Ours chose {_backbone(ours)}, and the release {_backbone(theirs)}. "
        f"They give the same class to {np.equal(*classes).mean():.1%} of the new site.",
        file=sys.stderr,
    )
    work = f"`deploy`, 3 sites of {count} images and a new one"
    yield Row(work, _PEER, side, peer, *check, 4 * count * forward_flop(_backbone(ours)), "fp32")

    run = min(theirs.glob("out/*dinov2*/runs/ERM-none-*"))
    (peer, released), (side, mine) = _predict(theirs, run, new, code), _predict(ours, run, new)
    check, work = (np.abs(mine - released).max(), 1e-3), f"`predict`, {count} images, DINOv2-small"
    yield Row(work, _PEER, side, peer, *check, count * forward_flop(DINO), "fp32")
