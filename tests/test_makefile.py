"""What `make` passes on, seen through a Python that prints its arguments."""

import os
import subprocess

import pytest

from tests.sweeping import ROOT, main_of, stand_in_program, sweep_here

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
    assert words == ["-m", "shiftbed", "sweep", f"dataset={path}", "seeds=[0,1]", "steps=3"]


@pytest.mark.parametrize(
    "words",
    [
        ["targets=[${x}]", "out=R&D;`id`$(shell,id)*#|>\\~", "dataset=$HOME"],
        ["targets=['a, b',\"it's\",Real World]", "hparams={lr: 1}", "out='my runs'"],
        ["out=Bob's", "dataset=Al's", "x=]", "targets=[-90%]"],
    ],
)
@pytest.mark.parametrize("goal", ["sweep", "report"])
def test_args_arrive_as_typed(make, goal, words):
    assert make(goal, f"ARGS={'  '.join(words)}").stdout.splitlines()[-len(words) :] == words


def test_quotes_that_were_meant_for_a_shell_still_work(make):
    typed = r"""-k 'a or b' --output="my file" 'out=a b' seeds='[0, 1]' out=c\ d"""
    expected = ["-k", "a or b", "--output=my file", "out=a b", "seeds=[0, 1]", "out=c d"]
    assert make("status", f"ARGS={typed}").stdout.splitlines()[3:] == expected


def test_an_old_python_leaves_nothing_and_its_earlier_venv_is_not_reused(tmp_path, monkeypatch):
    old = 'case $1 in -V) echo Python 3.8.10;; -m) mkdir "$3";; *) exit 1;; esac'
    stand_in_program(monkeypatch, tmp_path, "old", old)
    new = '[ "$2" != venv ] || { mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; }'
    stand_in_program(monkeypatch, tmp_path, "new", new)
    venv = tmp_path / "venv"

    def install(python):
        words = ["make", "-s", "install", f"VENV={venv}", f"PYTHON={python}"]
        return subprocess.run(words, cwd=ROOT, capture_output=True, text=True)

    assert ("old is Python 3.8.10" in install("old").stderr, venv.exists()) == (True, False)
    (venv / "bin").mkdir(parents=True)
    (venv / "bin" / "python").symlink_to(tmp_path / "old")
    (venv / "pyvenv.cfg").touch()
    assert install("new").returncode == 0
    assert new in (venv / "bin" / "python").read_text()
    assert len(list(tmp_path.glob("venv.old*/pyvenv.cfg"))) == 1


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


def test_only_the_tests_install_the_test_tools(make):
    assert "[dev]" not in make("sweep", "--always-make", "--dry-run").stdout
    assert ".[dev]" in make("test", "--always-make", "--dry-run").stdout
