"""The demo through a real SLURM, which has no accounting."""

import json

import pandas as pd
import pytest

from tests.sweeping import main_of, rows_of, sweep_here
from tests.sweeps.one_node_slurm import one_node_slurm, slurm, wait_for

main = main_of("sweep")
status_main = main_of("status")

# A user's own algorithm, which dawdles for as long as a file says so.
OWN_ALGORITHM = """
import pathlib, time
from algorithms import Algorithm, risk

class Dawdler(Algorithm):
    def loss(self, x, y, step):
        if step >= 20 and pathlib.Path(__file__).with_name("dawdle").exists():
            pathlib.Path(__file__).with_name("dawdling").touch()
            time.sleep(1)
        return risk(self.domain_logits(x), y), {}
"""
DEMO = ["algorithms=[IRM,slurm_rules.Dawdler]", "seeds=0", "targets=[U]"]
CLUSTER = ["launcher=slurm", "launcher.gpus=0"]


def status(out, capsys):
    capsys.readouterr()
    assert status_main([str(out), "--json"]) == 0
    return json.loads(capsys.readouterr().out)[0]


@pytest.mark.slow
def test_arrays_run_requeue_and_are_never_submitted_twice(tmp_path, monkeypatch, capsys):
    (tmp_path / "slurm_rules.py").write_text(OWN_ALGORITHM)
    (tmp_path / "dawdle").touch()
    monkeypatch.syspath_prepend(tmp_path)
    out = tmp_path / "my runs"
    sweep = [*DEMO, *CLUSTER, f"out={out}"]
    with one_node_slurm(monkeypatch):
        assert main([*sweep, "launcher.partition=nowhere"]) == 2
        assert "SLURM refused" in capsys.readouterr().err

        slurm("scontrol", "update", "PartitionName=main", "State=DOWN")
        assert main(sweep) == 0
        assert "Submitted 3 run(s) in 2 array(s)" in capsys.readouterr().err
        assert main(sweep) == 0
        assert len(slurm("squeue", "-h", "-r").splitlines()) == 3
        waiting = status(out, capsys)
        assert waiting["pending"] == 3
        jobs = [run["reason"].split()[-1] for run in waiting["runs"]]  # the Dawdler's first

        slurm("scancel", jobs[1])
        assert status(out, capsys)["failed"] == 1
        assert main(sweep) == 0
        assert "Submitted 1 run(s)" in capsys.readouterr().err

        slurm("scontrol", "update", "PartitionName=main", "State=UP")
        wait_for((tmp_path / "dawdling").exists, "training to begin")
        assert status(out, capsys)["runs"][0]["state"] == "running"
        slurm("scancel", "--signal=USR2", jobs[0])  # what SLURM sends before the time limit
        wait_for(lambda: list(out.glob("*/runs/Dawdler*/checkpoint.pt")), "the checkpoint")
        (tmp_path / "dawdle").unlink()
        wait_for(lambda: not slurm("squeue", "-h"), "the queue to empty")
        assert "Restarts=1" in slurm("scontrol", "show", "job", jobs[0])
        assert status(out, capsys)["done"] == 3
        assert main(sweep) == 0
        assert "acc inc" in capsys.readouterr().out

    assert "Resuming at step" in next(out.glob("*/runs/Dawdler*/log.txt")).read_text()
    sweep_here(tmp_path / "local", *DEMO)
    pd.testing.assert_frame_equal(rows_of(out), rows_of(tmp_path / "local"), check_exact=True)


def test_without_slurm_the_message_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main([*CLUSTER, "algorithms=ERM", f"out={tmp_path}"]) == 2
    assert "launcher=local" in capsys.readouterr().err
