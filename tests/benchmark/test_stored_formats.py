"""What each released format version wrote must open whole. Never remake these folders."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from benchmark.store.candidates import read_table
from benchmark.store.files import FORMAT_VERSION
from benchmark.store.studies import find_studies
from selection.predictions.columns import with_prediction_columns
from selection.report import render
from sweeps.deploy.model.loading import load
from tests.sweeping import ROOT, main_of, plan

export_main = main_of("export")

SWEEP = ["algorithms=ERM", "hparams.lr=0.01", "seeds=0", "targets=U", "hidden=4", "steps=51"]


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    return shutil.copytree(ROOT / "tests" / "formats" / f"v{request.param}", tmp_path / "stored")


def test_runs_snapshots_and_the_table_open(stored):
    (study,) = find_studies(stored / "runs")
    table = read_table(study.path / "candidates.parquet")
    assert with_prediction_columns(study.table()).rows[table.rows.columns].equals(table.rows)
    (row,) = table.rows.itertuples()
    assert f"{100 * row.target_acc:.2f}" in render([table])
    folder = study.run(row.run)
    target, head = folder.read_candidate(row.candidate).target, folder.read_head(row.candidate)
    hits = (target.features @ head["weight"].T + head["bias"]).argmax(1) == target.labels
    assert hits.mean() == pytest.approx(row.target_acc, abs=0.005)


def test_the_stored_export_predicts_like_a_new_one(stored):
    assert export_main([str(stored / "runs"), str(stored / "new")]) == 0
    images = [Image.new("RGB", (8, 8), colour) for colour in ("red", "teal")]
    old, new = (load(stored / name).probabilities(images) for name in ("export", "new"))
    np.testing.assert_array_equal(old, new)


def test_the_same_sweep_finds_its_stored_run(stored):
    """A new setting must stay out of the hashes while it has its default."""
    (job,) = plan(stored / "runs", *SWEEP).jobs
    assert job.folder.status()[0] == "done"


@pytest.mark.parametrize(
    "example",
    sorted(path.parent for path in (ROOT / "tests/formats").glob("*/*/predictions.csv")),
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_a_deployed_model_predicts_what_its_own_release_did(example, capsys):
    words = [example / "model", example / "site.csv", "--probabilities", "--coverage", 0.9]
    assert main_of("predict")(words) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out)).drop(columns="row")
    pd.testing.assert_frame_equal(found, pd.read_csv(example / "predictions.csv"), atol=2e-6)
    assert main_of("check")(words[:2]) in (0, 1)
