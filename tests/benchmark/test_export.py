import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

from algorithms import ALGORITHMS
from benchmark.common.errors import UserError
from benchmark.common.label_types import label_type_of
from benchmark.config import TrainingProtocol
from benchmark.data.split import split_domains
from benchmark.inputs.images import Images
from benchmark.store.files import read_json, write_json
from selection.criteria import CRITERIA
from sweeps.deploy.calibrators import calibrator_for
from sweeps.deploy.model.loading import load
from sweeps.deploy.model.prediction_csv import as_csv
from sweeps.jobs import JobRunner
from tests.sweeping import ROOT, TINY, command, main_of, rows_of, sweep_here, write_images

predict_command = main_of("predict")
report_command = main_of("report")
export_command = main_of("export")

ONE_RUN = ["algorithms=[ERM]", "hparams.lr=0.01", "targets=[a]"]
PROBE = ["frozen=true", "hidden=[16]"]
BF16_PROBE = [*PROBE, "backbone=cnn", "precision=bf16"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Not of the size that the networks take, so that resizing counts."""
    root = tmp_path_factory.mktemp("export") / "images"
    return write_images(root, classes=("007", "=cat", "é, x"), count=10, size=13)


@pytest.fixture(scope="module")
def runs(images):
    out = images.parent / "runs"
    sweep_here(out, *TINY, f"dataset={images}", "algorithms=[ERM]", "targets=[a,none]")
    return out


@pytest.fixture(scope="module")
def model_folder(runs):
    return export_and_load(runs, runs.parent / "model", "--target", "a")


def export_and_load(runs, output, *options):
    one = [] if {"--criterion", "--run"} & {*options} else ["--criterion", "variation"]
    assert export_command([str(runs), str(output), *one, *map(str, options)]) == 0
    return output


def sweep_and_export(tmp_path, images, *overrides):
    sweep = sweep_here(tmp_path / "runs", *TINY, f"dataset={images}", *ONE_RUN, *overrides)
    return sweep, export_and_load(tmp_path / "runs", tmp_path / "model")


def assert_gives_the_recorded_figures(model, sweep, pictures=None):
    """The loss would show a small slip in preprocessing, which an accuracy can hide."""
    dataset = sweep.dataset
    splits = split_domains(dataset, 0, sweep.context.protocol.stratify)
    for name, split in zip(dataset.short_names, splits, strict=True):
        inputs = [(pictures or dataset.paths)[row] for row in split.validation]
        found, labels = model.probabilities(inputs, shuffle=False), dataset.labels[split.validation]
        loss = -np.log(found[np.arange(len(labels)), labels]).mean()
        assert loss == pytest.approx(model.recorded[name]["val_loss"], rel=1e-4, abs=1e-6)
        assert (found.argmax(1) == labels).mean() == model.recorded[name]["val_acc"]


def refusal(capsys, main, *arguments):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 2
    return capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("kind", [[], PROBE], ids=["end to end", "probe"])
def test_a_new_process_gives_the_recorded_accuracy_from_the_files(tmp_path, images, kind):
    _, model = sweep_and_export(
        tmp_path, images, "backbone=cnn", "steps=31", "hparams.lr=3e-3", *kind
    )
    rows, step = rows_of(tmp_path / "runs"), load(model).provenance["step"]
    recorded = rows[rows.step == step].target_acc.item()
    shutil.rmtree(tmp_path / "runs")
    moved = model.rename(tmp_path / "moved")
    environment = {**os.environ, "SHIFTBED_CACHE": str(tmp_path / "empty")}
    done = command("shiftbed", "predict", moved, images / "a", env=environment, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    found = list(csv.DictReader(io.StringIO(done.stdout)))
    hits = [Path(row["path"]).parent.name == row["class"].lstrip("'") for row in found]
    assert len(hits) == 30
    assert np.mean(hits) == recorded > 1 / 3


@pytest.mark.parametrize(
    "kind",
    [[], PROBE, ["averaging=sma"], [*BF16_PROBE, "embedding_precision=fp32"]],
    ids=["cnn", "probe", "averaged", "bf16 as released"],
)
def test_an_export_gives_the_recorded_losses(tmp_path, images, kind):
    sweep, model = sweep_and_export(tmp_path, images, "backbone=cnn", "steps=4", *kind)
    assert_gives_the_recorded_figures(load(model), sweep)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [[], PROBE], ids=["end to end", "probe"])
def test_every_algorithm_is_rebuilt(tmp_path, images, kind):
    names = [name for name, rule in ALGORITHMS.items() if not (kind and rule.needs_feature_maps)]
    sweep = sweep_here(
        tmp_path / "runs",
        *TINY,
        *[f"dataset={images}", "targets=[a]", f"algorithms=[{','.join(names)}]", *kind],
        *["backbone=cnn", "steps=2", "search=random", "draws=1", "eval_batch_size=4"],
        "hparams.batch_size=4",
    )
    assert {job.config.algorithm for job in sweep.jobs} == set(names)
    for job in sweep.jobs:
        model = export_and_load(
            tmp_path / "runs", tmp_path / job.folder.name, "--run", job.folder.name
        )
        assert_gives_the_recorded_figures(load(model), sweep)


@pytest.mark.slow
def test_a_large_site_goes_through_onnxruntime_to_its_last_batch(tmp_path, images, monkeypatch):
    settings = ["backbone=timm/test_resnet", "steps=4", *PROBE, "eval_batch_size=16"]
    model = load(sweep_and_export(tmp_path, images, *settings)[1])
    files = sorted(images.rglob("*.png"))
    pixels = np.stack([model.samples.pixels(path) for path in files])
    expected, sizes = model.module(torch.from_numpy(pixels)).detach(), []
    model.module.encoders[0].register_forward_pre_hook(lambda _, x: sizes.append(len(x[0])))
    monkeypatch.setattr("benchmark.inputs.embedder._MIN_PIXEL_BYTES_FOR_ONNX", pixels.nbytes)
    np.testing.assert_allclose(model.probabilities(files), expected, atol=1e-5)
    assert sizes == [1, 1]  # to trace it, and to check the graph
    torch.testing.assert_close(model.module(torch.from_numpy(pixels)), expected, atol=0, rtol=0)


def test_an_export_embeds_in_bf16_only_where_that_is_no_burden(tmp_path, images, monkeypatch):
    sweep, folder = sweep_and_export(tmp_path, images, *BF16_PROBE)
    _, inputs = JobRunner(sweep.context, "cpu")._data

    def distance():
        model = load(folder, "cpu")
        pixels = np.stack([model.samples.pixels(path) for path in sweep.dataset.paths])
        return (model.module.encoders[0](torch.from_numpy(pixels)) - inputs.values).abs().mean()

    at_home = distance()
    monkeypatch.setattr(
        "sweeps.deploy.model.network_predictor.device_name", lambda device: "another"
    )
    monkeypatch.setattr("sweeps.deploy.model.network_predictor.has_bf16", lambda device: False)
    assert at_home < 0.2 * distance()


def tiny_transformer(folder):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(image_size=8, patch_size=4, num_hidden_layers=1, **sizes)
    # A classifier's checkpoint has no pooler, and the export must not add one.
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    processing = {"image_mean": [0.1, 0.5, 0.9], "image_std": [0.3, 0.2, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(processing))
    return str(folder)


def tiny_timm_model(folder):
    import timm

    arguments = {"channels": (8, 8, 8, 8)}
    model = timm.create_model("test_resnet", **arguments)
    timm.models._hub.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return f"local-dir:{folder}"


@pytest.mark.slow
@pytest.mark.parametrize("make", [tiny_transformer, tiny_timm_model])
@pytest.mark.parametrize("kind", [[], PROBE], ids=["end to end", "probe"])
def test_loading_needs_nothing_of_where_the_backbone_came_from(tmp_path, images, make, kind):
    backbone = make(tmp_path / "hub")
    settings = [f"backbone='{backbone}'", "weights=pretrained", "steps=2", *kind]
    sweep, model = sweep_and_export(tmp_path, images, *settings)
    shutil.rmtree(tmp_path / "hub")
    assert_gives_the_recorded_figures(load(model), sweep)


def test_digits_are_subsampled_as_in_training(tmp_path):
    sweep = sweep_here(tmp_path, *TINY, *ONE_RUN[:2], "targets=[none]", "image_size=4", "steps=3")
    model = load(export_and_load(tmp_path, tmp_path / "model"))
    assert_gives_the_recorded_figures(
        model, sweep, list(map(Image.fromarray, sweep.dataset.pixels))
    )


@pytest.mark.parametrize(("channels", "expected"), [("RG", [90, 90]), ("L", [90])])
def test_the_mnist_sets_have_fewer_channels(channels, expected):
    template = Images(TrainingProtocol(), {"size": 2, "resize": "subsample", "channels": channels})
    pixels = template.pixels(Image.new("L", (4, 4), 90))
    assert pixels.tolist() == [[expected] * 2] * 2


@pytest.mark.parametrize("criterion", ["val", "variation", "variation-max"])
@pytest.mark.parametrize("target", ["A", "none"])
def test_the_export_is_the_reports_pick(tmp_path, runs, capsys, criterion, target):
    assert report_command([str(runs), "--format", "csv"]) == 0
    cells = csv.DictReader(io.StringIO(capsys.readouterr().out))
    (cell,) = [row for row in cells if (row["criterion"], row["target"]) == (criterion, target)]
    options = ["--criterion", criterion] + (["--target", "a"] if target == "A" else [])
    provenance = load(export_and_load(runs, tmp_path, *options)).provenance
    assert (provenance["run"], provenance["step"]) == (cell["run"], int(cell["step"]))
    assert provenance["selection"]["target"] == target


def test_leave_one_out_and_a_users_criterion_export_too(tmp_path):
    data = write_images(tmp_path / "data", domains="abcd")
    runs = tmp_path / "runs"
    sweep_here(runs, *TINY, f"dataset={data}", *ONE_RUN, "leave_one_out=true")
    rows = rows_of(runs)
    twins = rows[(rows.target == "A") & (rows.held_out != "")].groupby("step").held_out_acc.mean()
    chosen = load(
        export_and_load(runs, tmp_path / "one", "--criterion", "leave-one-out")
    ).provenance
    assert (chosen["step"], chosen["selection"]["score"]) == (twins.idxmax(), twins.max())
    plugin = tmp_path / "mine.py"
    plugin.write_text("from selection.criteria import register\nregister('late')(lambda p: p.step)")
    with patch.dict(CRITERIA):
        model = export_and_load(runs, tmp_path / "two", "--plugin", plugin, "--criterion", "late")
    assert load(model).provenance["step"] == 20


def test_files_and_pil_images_agree_and_keep_their_order(model_folder, images):
    state = torch.get_rng_state()
    model = load(str(model_folder))
    assert torch.equal(torch.get_rng_state(), state)
    assert model.classes == ["007", "=cat", "é, x"]
    files = sorted(images.glob("b/*/[01].png"))
    one_by_one = np.concatenate([model.probabilities([file]) for file in files])
    opened = (Image.open(file) for file in files)
    np.testing.assert_allclose(model.probabilities(opened), one_by_one, atol=1e-6)
    assert model.predict(files) == [model.classes[index] for index in one_by_one.argmax(1)]
    assert model.predict([]) == []
    clear, white = Image.new("RGBA", (9, 9), (0, 0, 0, 0)), Image.new("RGB", (9, 9), "white")
    np.testing.assert_allclose(*model.probabilities([clear, white]), atol=1e-6)
    with pytest.raises(UserError, match="list of images"):
        model.predict(str(files[0]))


def test_the_csv_keeps_text_as_text_and_names_unreadable_files(
    model_folder, images, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(images / "b" / "=cat", "=new")
    Path("=new/broken.jpg").write_text("not an image")
    description = shutil.copytree(model_folder, tmp_path / "model") / "model.json"
    write_json(description, read_json(description) | {"classes": ["=007", "=cat", "=é, x"]})
    assert predict_command(["model", "."]) == 2
    printed = capsys.readouterr()
    rows = list(csv.reader(io.StringIO(printed.out)))
    assert rows[0] == ["path", "class", "probability"]
    assert rows[-1] == ["./=new/broken.jpg", "", ""]
    assert len(rows) == 12
    assert {row[1] for row in rows[1:-1]} <= {"'=007", "'=cat", "'=é, x"}
    assert "broken.jpg" in printed.err


def test_mistakes_in_exporting(runs, model_folder, tmp_path, capsys):
    run = load(model_folder).provenance["run"]
    for options, expected in [
        (["--target", "b"], "Choose from: none, A"),
        (["--criterion", "varation"], "Did you mean 'variation'"),
        (["--run", run[:-1]], f"Did you mean '{run}'"),
        (["--run", run, "--step", "3"], "Choose from: 10, 20"),
        (["--run", run, "--target", "a"], "Leave out"),
        (["--step", "10"], "Add --run"),
        (["--weights", "x.pt"], "Leave out --weights"),
        (["--r0", "-1"], "r0 must be"),
    ]:
        assert expected in refusal(capsys, export_command, runs, tmp_path / "new", *options)
    assert "already exists" in refusal(capsys, export_command, runs, model_folder)
    assert "holds no sweep" in refusal(capsys, export_command, tmp_path, tmp_path / "new")
    copy = shutil.copytree(runs, tmp_path / "copy", ignore=shutil.ignore_patterns("weights"))
    assert "keep_weights=true" in refusal(capsys, export_command, copy, tmp_path / "new")
    shutil.copytree(runs, copy / "again")
    assert "several studies" in refusal(capsys, export_command, copy, tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


def test_an_unfinished_pool_is_said_to_be(runs, model_folder, tmp_path, capsys):
    run = load(model_folder).provenance["run"]
    copy = shutil.copytree(runs, tmp_path / "copy", ignore=shutil.ignore_patterns(run))
    export_and_load(copy, tmp_path / "model", "--target", "A")
    assert "lacks 1 planned run" in capsys.readouterr().err
    assert "not done" in refusal(capsys, export_command, copy, tmp_path / "new", "--run", run)


def unchecked(description):
    """As of a format without checksums."""
    return json.dumps(json.loads(description) | {"format_version": 2}).encode()


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("model.safetensors", lambda old: old[:-1] + b"?", "cut off or changed"),
        ("model.json", lambda old: old[:-9], "cut off or changed"),
        ("model.json", lambda old: old.replace(b'"task"', b'"x"'), "cut off or changed"),
        ("model.json", lambda old: old.replace(b'version": ', b'version": 9', 1), "Upgrade"),
        ("model.json", lambda old: unchecked(old).replace(b'"ERM"', b'"Later"'), "Upgrade"),
        ("model.json", lambda old: unchecked(old).replace(b'"ERM"', b'"MTL"'), "don't fit"),
    ],
)
def test_a_damaged_export(model_folder, images, tmp_path, capsys, name, change, expected):
    copy = shutil.copytree(model_folder, tmp_path / "copy")
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    assert expected in refusal(capsys, predict_command, copy, images)


def test_a_probes_backbone_must_be_the_recorded_one(tmp_path, images, capsys):
    from benchmark.backbones.catalogue import build_backbone

    right, wrong, runs, model = (tmp_path / name for name in ("a.pt", "b.pt", "runs", "model"))
    for path in (right, wrong):
        torch.save(build_backbone("cnn", "random", (3, 8, 8)).network.state_dict(), path)
    settings = [f"dataset={images}", "backbone=cnn", f"weights={right}", "steps=2"]
    sweep = sweep_here(runs, *TINY, *ONE_RUN, *PROBE, *settings)
    assert "--weights FILE" in refusal(capsys, export_command, runs, model)
    assert "not the file" in refusal(capsys, export_command, runs, model, "--weights", wrong)
    assert_gives_the_recorded_figures(load(export_and_load(runs, model, "--weights", right)), sweep)
    folder = sweep.jobs[0].folder
    folder.write("environment", {**folder.read("environment"), "weights_id": "other"})
    folder.mark_done(1)
    assert "now gives" in refusal(capsys, export_command, runs, tmp_path / "x", "--weights", right)


def test_a_users_algorithm_is_imported_only_when_allowed(tmp_path, images, monkeypatch):
    source = tmp_path / "exported_rule.py"
    source.write_text("from algorithms.erm import ERM\nclass Mine(ERM): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    sweep, model = sweep_and_export(tmp_path, images, "algorithms=[exported_rule.Mine]")
    del sys.modules["exported_rule"]
    with pytest.raises(UserError, match="--import-algorithm"):
        load(model)
    assert "exported_rule" not in sys.modules
    assert_gives_the_recorded_figures(load(model, import_algorithm=True), sweep)
    source.write_text(source.read_text() + "EDITED = 1\n")
    with pytest.warns(UserWarning, match="has changed"):
        load(model, import_algorithm=True)


def test_a_carriage_return_stays_inside_its_cell():
    site = Images(TrainingProtocol(), items=["a\r=3+3.png"])
    answers = calibrator_for(label_type_of(["x", "y\r=1"])).point_columns(
        np.array([[0.25, 0.75]]), True, None
    )
    text = as_csv(site, answers, with_ids=True).decode()
    assert list(csv.reader(io.StringIO(text, newline=""))) == [
        ["path", "class", "probability", "p_x", "p_y\r=1"],
        ["a\r=3+3.png", "y\r=1", "0.750000", "0.250000", "0.750000"],
    ]


def test_an_unbuffered_output_that_is_cut_short_is_an_error(tmp_path):
    script = (
        "import resource; from benchmark.common.console import write_stdout;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); write_stdout(bytes(300))"
    )
    with (tmp_path / "out").open("wb") as file:
        words = [sys.executable, "-uB", "-c", script]
        done = subprocess.run(words, stdout=file, stderr=subprocess.PIPE, cwd=ROOT, check=False)
    assert (done.returncode, b"File too large" in done.stderr) == (1, True)


def test_a_folder_that_cannot_be_written_is_refused_before_training(images, tmp_path, capsys):
    (tmp_path / "file").touch()
    words = [images, tmp_path / "file/model", f"out={tmp_path / 'runs'}"]
    assert "not a folder that you can write to" in refusal(capsys, main_of("deploy"), *words)
    assert not (tmp_path / "runs").exists()
