"""A finished result is never overwritten by less, and never leaves a report unannounced."""

import os
import random
import resource
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from benchmark.common.console import write_file
from benchmark.common.errors import UserError
from benchmark.inputs.pixels import PixelFeed
from benchmark.store.candidates import TABLE_NAME, read_table, write_table
from benchmark.store.studies import find_studies
from selection.report import render
from sweeps import running
from sweeps.jobs import JobRunner
from tests.sweeping import ROOT, TINY, command, main_of, write_images

pytestmark = pytest.mark.filterwarnings("always:The folders of")
report = main_of("report")
PROBE = ["backbone=cnn", "frozen=true", "hidden=4", "skip_unreadable=true"]
SWEEPS = [
    ["targets=A"],
    ["targets=B", "keep_snapshots=false"],
    ["targets=A", "seeds=1", "keep_weights=false"],
]
DAMAGES = {
    "delete": lambda path: path.unlink(),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zero": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch, tmp_path):
    """Starting workers and drawing the page would take seconds for each sweep."""

    def run_here(jobs, setting, devices, done, prepare, budget):
        prepare()
        return sum(JobRunner(setting, "cpu").run_job(job).state != "done" for job in jobs)

    monkeypatch.setattr(running, "run_locally", run_here)
    monkeypatch.setattr(running, "_render_report", lambda *_, **__: "<html></html>\n")
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "data")


def sweep(*settings):
    one = ["algorithms=ERM", "hparams.lr=0.01", "steps=3", "device=cpu"]
    return main_of("sweep")([*TINY, *one, "dataset=data", "cache_dir=cache", *settings])


@pytest.fixture
def study(tmp_path):
    return lambda: find_studies(tmp_path / "runs")[0]


def stored_rows(study):
    return read_table(study.path / TABLE_NAME).rows


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("target", ["A", "B"])
@pytest.mark.parametrize("gone", ["snapshots", "runs"])
def test_new_scoring_without_snapshots_is_refused_and_changes_nothing(study, capsys, target, gone):
    assert sweep("targets=A", f"keep_snapshots={gone != 'snapshots'}") == 0
    if gone == "runs":
        shutil.rmtree(study().path / "runs")
    before = contents(study().path)
    assert sweep(f"targets={target}", "scoring.min_cell_size=4") == 2
    assert main_of("rescore")(["runs", "--min-cell-size", "4"]) == 2
    said = capsys.readouterr().err
    assert (said.count("min_cell_size=5"), "delete" in said.lower()) == (2, False)
    assert contents(study().path) == before


def test_new_scoring_reaches_the_runs_of_earlier_sweeps(study):
    assert (sweep("targets=A"), sweep("targets=B", "scoring.informative_threshold=0")) == (0, 0)
    rows = stored_rows(study())
    assert (list(rows.target), list(rows.v_informative)) == (["A", "B"], list(rows.v_mean))


@pytest.mark.parametrize("gone", ["runs", "[!c]*"])
def test_a_table_outlives_its_runs(tmp_path, study, capsys, gone):
    assert sweep("targets=A") == 0
    folder = study()
    before = stored_rows(folder)
    capsys.readouterr()
    assert report(["runs", "--format", "csv"]) == 0
    whole = capsys.readouterr().out
    for path in list(folder.path.glob(gone)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert report(["runs", "--format", "csv"]) == 0
    assert capsys.readouterr().out == whole

    assert sweep("targets=[A,B]", "seeds=1") == 0
    assert "rows come from" in capsys.readouterr().err
    rows = stored_rows(folder)
    assert rows.val_f1.notna().tolist() == [True] * 3
    pd.testing.assert_frame_equal(rows[rows.seed == 0], before)
    assert report(["runs", "--metric", "f1"]) == 0
    assert main_of("export")(["runs", "model", "--run", before.run[0]]) == 2


def test_a_saved_table_that_would_lose_runs_is_kept_beside(tmp_path, study, capsys):
    for target in "AB":
        assert sweep(f"targets={target}", f"out={target}") == 0
        assert report([target, "--save", "saved"]) == 0
    (copy,) = (tmp_path / "saved").glob("candidates.*.parquet")
    assert (list(read_table(copy).rows.target), copy.name in capsys.readouterr().err) == (["A"], 1)
    write_table(copy, read_table(copy))
    assert len(list((tmp_path / "saved").iterdir())) == 2


def test_a_new_study_says_what_changed_and_has_its_own_title(tmp_path, capsys):
    assert sweep("targets=A") == 0
    shutil.copy("data/a/x/1.png", "data/a/x/0.png")
    assert sweep("targets=A") == 0
    assert "in its data (changed since: a/x/0.png)" in capsys.readouterr().err
    studies = find_studies(tmp_path / "runs")
    page = render([each.table() for each in studies], "md")
    assert len({line for line in page.splitlines() if line.startswith("## ")}) == 2
    assert sweep("targets=A", "precision=bf16", "dry_run=true") == 0
    assert "in precision (fp32, now bf16)." in capsys.readouterr().err


def test_runs_that_replace_others_say_why(monkeypatch, capsys):
    assert sweep("targets=A") == 0
    monkeypatch.setattr("benchmark.config.TRAINING_VERSION", 0)
    assert sweep("targets=[A,B]", "dry_run=true") == 0
    assert "1 run(s) replace earlier ones" in capsys.readouterr().err


@pytest.mark.slow
def test_a_failed_write_leaves_the_old_report(tmp_path):
    good = (ROOT / "results/heart/table.tex").read_bytes()
    (path := tmp_path / "table.tex").write_bytes(good)
    done = command(
        *("selection.report", ROOT / "results/pacs-tune", "--output", path),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    assert (done.returncode, "Can't write" in done.stderr) == (2, True)
    assert (path.read_bytes(), list(tmp_path.glob(".*"))) == (good, [])


def test_a_report_goes_through_links_and_into_streams(tmp_path):
    (real := tmp_path / "real.txt").touch(mode=0o600)
    (link := tmp_path / "link.txt").symlink_to(real)
    write_file(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (1, "new", 0o600)
    script = "import pathlib, benchmark.common.console as c; "
    script += "c.write_file(pathlib.Path('/dev/stdout'), 'streamed')"
    with real.open("r+") as file:
        subprocess.run([sys.executable, "-c", script], stdout=file, cwd=ROOT, check=True)
        assert file.read() == "streamed"


def check_damage(tmp_path, capsys, pick):
    """`pick` chooses among all pairs of a stored or cached file and a way to damage it."""
    for settings in SWEEPS:
        assert sweep(*PROBE, *settings) == 0
    (study,) = find_studies(tmp_path / "runs")
    expected, roots = stored_rows(study), [tmp_path / "runs", tmp_path / "cache"]
    for root in roots:
        shutil.copytree(root, tmp_path / "whole" / root.name)
    files = sorted(path for root in roots for path, held in contents(root).items() if held)
    for path, damage in pick([(path, damage) for path in files for damage in DAMAGES]):
        case = f"{damage} {path.relative_to(tmp_path)}"
        DAMAGES[damage](path)
        assert report(["runs"]) == 0, case
        assert list(study.table().rows.val_loss) == list(expected.val_loss), case
        if "cache" in path.parts:  # Only training reads it.
            shutil.rmtree(study.run(expected.run[0]).path)
        for settings in random.Random(f"{damage} {path.name}").sample(SWEEPS, len(SWEEPS)):
            assert sweep(*PROBE, *settings) == 0, (case, capsys.readouterr().err)
            pd.testing.assert_frame_equal(stored_rows(study), expected, obj=case)
        assert find_studies(tmp_path / "runs") == [study], case
        assert {study.run(run).status()[0] for run in expected.run} == {"done"}, case
        assert (study.path / "report.html").read_text() == "<html></html>\n", case
        assert study.table().provenance["weights"] == ["random"], case
        capsys.readouterr()
        assert (report(["runs"]), capsys.readouterr().err) == (0, ""), case
        for root in roots:
            shutil.rmtree(root)
            shutil.copytree(tmp_path / "whole" / root.name, root)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "pattern"),
    [
        ("zero", "metrics.json"),
        ("cut", "embeddings/*.json"),
        ("zero", "digests/*"),
        ("delete", "plans/*"),
        ("delete", "study.json"),
    ],
)
def test_a_damaged_file_is_remade(tmp_path, capsys, damage, pattern):
    def pick(cases):
        return [next(each for each in cases if each[0].match(pattern) and each[1] == damage)]

    check_damage(tmp_path, capsys, pick)


@pytest.mark.slow
def test_any_one_file_may_be_deleted_cut_or_zeroed(tmp_path, capsys):
    check_damage(tmp_path, capsys, lambda cases: random.Random(0).sample(cases, 40))


def test_a_sweep_shows_in_status_while_it_fills_its_caches(monkeypatch, capsys):
    fill, seen = PixelFeed.prepare, []

    def status():
        capsys.readouterr()
        assert main_of("status")(["runs"]) == 0
        return capsys.readouterr().out

    monkeypatch.setattr(PixelFeed, "prepare", lambda *x: (seen.append(status()), fill(*x)))
    assert sweep() == 0
    assert "0 done, 0 running, 0 failed" in seen[0]
    assert ["filling the caches" in each for each in (seen[0], status())] == [True, False]


def test_a_failure_to_fill_the_caches_removes_only_a_study_without_runs(monkeypatch, tmp_path):
    def refuse(*_):
        raise UserError("The weights can't be downloaded.")

    with monkeypatch.context() as patch:
        patch.setattr(PixelFeed, "prepare", refuse)
        assert (sweep(), list(tmp_path.glob("runs/*"))) == (2, [])
    assert sweep() == 0
    (table,) = tmp_path.glob("runs/*/candidates.parquet")
    table.unlink()
    stored = set(tmp_path.glob("runs/*/runs/*/*"))
    monkeypatch.setattr(PixelFeed, "prepare", refuse)
    assert (sweep("seeds=1"), set(tmp_path.glob("runs/*/runs/*/*"))) == (2, stored)
