"""Times each second, faster implementation in a whole command, with it on and with it off.

One is kept only if it makes that command at least 1.5 times as fast.
"""

import shutil

import pandas as pd

from tests.bench import tables
from tests.bench.first_run import RESNET
from tests.bench.harness import whole
from tests.sweeping import ROOT

ONNX, TREES, ARROW = "Embedding by onnxruntime", "The kernel for trees", "Arrow's CSV reader"
# Each has a source file, and a line that turns the fast path off when it ends that file.
SWITCHES = {
    ONNX: ("benchmark/inputs/embedder.py", "BulkEmbedder._onnx_function = None"),
    TREES: ("sweeps/deploy/model/trees.py", "Trees.of = lambda *_: None"),
    ARROW: ("benchmark/common/tables.py", "read_with_arrow = lambda *_: None"),
}


def copy_without(place, name):
    """Return a copy of the source in which this fast path is off."""
    copy, (file, line) = place.scratch / f"without {name}", SWITCHES[name]
    for package in ("algorithms", "benchmark", "selection", "sweeps"):
        shutil.copytree(ROOT / package, copy / package)
    assert line.split(" =")[0].split(".")[-1] in (copy / file).read_text()
    with (copy / file).open("a") as source:
        source.write(f"\n{line}\n")
    return copy


def predict(place, code, model, site):
    """Return the seconds that `shiftbed predict` takes, and its predictions."""
    with (output := place.scratch / "predictions.csv").open("wb") as file:
        seconds = whole("shiftbed", "predict", model, site, code=code, stdout=file).seconds
    return seconds, pd.read_csv(output)


def compare(place, name, work, model, site, warm_up):
    """`warm_up` is a small site, on which each side first compiles what it needs."""
    sides = []
    for code in (ROOT, copy_without(place, name)):
        predict(place, code, model, warm_up)
        sides.append(predict(place, code, model, site))
    (on, predictions), (off, other_predictions) = sides
    pd.testing.assert_frame_equal(predictions, other_predictions, atol=1e-3)
    return [name, work, f"{on:.1f} s", f"{off:.1f} s", f"{off / on:.2f}×"]


def rows(place, n_rows=1_000_000, per_domain=256):
    yield ["Fast path", "Command", "On", "Off", "Speed-up"]
    runs, model = place.scratch / "fast-runs", place.scratch / "image-model"
    cache = f"cache_dir={place.scratch / 'fast-cache'}"
    words = [f"dataset={place.sample(35)}", "preset=probe", f"backbone={RESNET}", "algorithms=ERM"]
    words += ["seeds=0", "targets=none", "steps=5", "grid.ERM.lr=[1e-3]", "precision=fp32"]
    whole("shiftbed", "sweep", *words, "embedding_precision=fp32", f"out={runs}", cache)
    whole("shiftbed", "export", runs, model)
    work = f"`predict`, {4 * per_domain:,} images, ResNet-50"
    yield compare(place, ONNX, work, model, place.sample(per_domain), place.sample(1))

    model = place.scratch / "table-model"
    labelled = tables.write(place.scratch / "labelled.csv", 20_000, "abcd")
    whole("shiftbed", "deploy", labelled, model, cache)
    small, large = (
        tables.write(place.scratch / f"new-{count}.csv", count, "n", seed=1)
        for count in (50_000, n_rows)
    )
    for name in (TREES, ARROW):
        yield compare(
            place, name, f"`predict`, {n_rows:,} rows of 100 columns", model, large, small
        )
