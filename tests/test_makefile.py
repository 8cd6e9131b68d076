"""What `make` passes on, seen through a Python that prints its arguments."""

import os
import subprocess

import pytest

from tests.sweeping import ROOT, main_of, sweep_here

status_main = main_of("status")


@pytest.fixture
def make(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "python").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "bin" / "python").chmod(0o755)
    (tmp_path / ".installed").touch()
    options = {
        "cwd": ROOT,
        "env": {"PATH": os.environ["PATH"]},
        "capture_output": True,
        "text": True,
    }
    return lambda *words: subprocess.run(["make", "-s", f"VENV={tmp_path}", *words], **options)


def test_a_path_stays_one_word_of_text(make):
    path = "Bob's $HOME; `x` $(y) *"
    words = make("sweep", f"DATASET={path}", "ARGS=seeds=[0,1] steps=3").stdout.splitlines()
    assert words == ["-m", "sweeps", f"dataset={path}", "seeds=[0,1]", "steps=3"]


def test_a_slip_in_a_variables_name_is_not_passed_over(make):
    lower_case = make("sweep", "dataset=PACS")
    assert (lower_case.returncode, lower_case.stdout) == (2, "")
    assert "DATASET" in lower_case.stderr
    assert "DATSET" in make("sweep", "DATSET=PACS").stderr
    assert not make("sweep", "CUDA_VISIBLE_DEVICES=0").stderr


def test_commands_expand_a_quoted_tilde(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    sweep_here("~/out", "algorithms=ERM", "seeds=0", "targets=U", "steps=2")
    assert status_main(["~/out"]) == 0
    assert f"{tmp_path}/out/" in capsys.readouterr().out
