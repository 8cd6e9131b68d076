"""The wheel holds everything, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.sweeping import ROOT, command

PACKAGES = ("algorithms", "benchmark", "selection", "sweeps")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    work = tmp_path_factory.mktemp("wheel")
    junk = shutil.ignore_patterns(".*", "__pycache__", "runs", "*.egg-info", "build")
    for name in (*PACKAGES, "datasets"):
        shutil.copytree(ROOT / name, work / "source" / name, ignore=junk)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, work / "source")
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", work, work / "source"]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(work.glob("*.whl"))) as wheel:
        wheel.extractall(work / "site")
    return work / "site"


def files_under(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in paths if path.is_file()}


@pytest.mark.slow
def test_the_wheel_has_every_file_and_leaves_the_name_datasets_alone(unpacked):
    for name in PACKAGES:
        own = {path for path in files_under(ROOT / name) if path.parts[0] != "shiftbed"}
        assert files_under(unpacked / name) == own
    assert files_under(unpacked / "shiftbed") == files_under(ROOT / "sweeps" / "shiftbed")
    assert files_under(unpacked / "shiftbed_datasets") == files_under(ROOT / "datasets")
    assert not (unpacked / "datasets").exists()


@pytest.mark.slow
def test_the_demo_and_the_report_run_from_the_wheel(unpacked, tmp_path):
    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(unpacked)}}
    swept = command("shiftbed", "sweep", "algorithms=ERM", "seeds=0", "steps=11", **away)
    assert swept.returncode == 0, swept.stderr
    assert "acc inc" in command("selection.report", **away).stdout
