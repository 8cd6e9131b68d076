"""Rounds: their order, the budget that limits them, and the report of a sweep that stopped."""

import json
from itertools import count, groupby
from types import SimpleNamespace

import pytest

from benchmark.common.console import format_duration
from benchmark.common.errors import UserError
from selection.evaluation import EvaluationSettings, evaluate
from selection.report import render
from sweeps import running
from sweeps.budget import Budget
from sweeps.composing import compose_config
from sweeps.jobs import JobResult, JobRunner
from sweeps.launchers.local import JobQueue
from sweeps.timing import SweepTimeEstimate, estimate_sweep_time
from tests.sweeping import TINY, main_of, plan, write_images

sweep = main_of("sweep")


@pytest.fixture
def settings(tmp_path):
    grid = ["algorithms=[CORAL,ERM]", "grid.CORAL.mmd_gamma=[1]", "steps=3", "seeds=[1,0]"]
    return [*TINY, *grid, f"dataset={write_images(tmp_path / 'data')}", "device=cpu"]


def test_erm_goes_first_then_the_algorithms_then_settings_then_seeds(settings, tmp_path):
    jobs = [job.config for job in plan(tmp_path, *settings).jobs]
    rounds = [list(runs) for _, runs in groupby(jobs, key=lambda run: run.round)]
    assert all([run.target for run in runs] == ["A", "B", "C"] for runs in rounds)
    order = [(run.seed, run.algorithm, run.hparams["lr"]) for run, *_ in rounds]
    of_a_seed = [("ERM", 1e-2), ("CORAL", 1e-2), ("ERM", 5e-3)]
    assert order == [(seed, *each) for seed in (1, 0) for each in of_a_seed]


def test_a_sweep_stopped_at_any_moment_has_the_same_pool_for_every_target(settings, tmp_path):
    planned = plan(tmp_path / "runs", *settings)
    planned.record()
    workbench, jobs = JobRunner(planned.context, "cpu"), planned.jobs
    # Workers finish out of order.
    for done, job in enumerate([*jobs[:2], jobs[4], *jobs[2:4], *jobs[5:]], 1):
        workbench.run_job(job)
        (evaluation,) = evaluate([planned.folder.table()], EvaluationSettings())
        pools = [
            sorted(zip(pool["algorithm"], pool["hparams"], pool["seed"], pool["step"], strict=True))
            for pool in evaluation.pools.values()
        ]
        n_whole = 0 if done < 4 else done // 3
        assert pools == ([pools[0]] * 3 if n_whole else [])
        assert all(len(pool) == n_whole for pool in pools)
        if done in (2, 7):
            said = " ".join(render([planned.folder.table()]).split())
            assert f"Unfinished: {n_whole} of 6 rounds done" in said
            assert f"So {done % 3} finished run" in said
    assert evaluation.progress is None


@pytest.mark.parametrize(("text", "seconds"), [("3h", 10800), ("1h30m", 5400), ("0.5D", 43200)])
def test_a_budget_is_a_time(text, seconds):
    assert compose_config(["preset=probe", f"budget={text}"]).budget_seconds == seconds


@pytest.mark.parametrize("text", ["3", "soon", "-1h", "0s"])
def test_another_budget_is_refused(text):
    with pytest.raises(UserError, match="budget"):
        compose_config(["preset=probe", f"budget={text}"])


def test_a_budget_allows_whole_rounds_and_the_same_command_runs_more(
    settings, tmp_path, monkeypatch, capsys
):
    def run_here(jobs, context, devices, done, prepare, budget):
        prepare()
        return sum(JobRunner(context, "cpu").run_job(job).state != "done" for job in jobs)

    monkeypatch.setattr(running, "run_locally", run_here)
    monkeypatch.setattr(running, "_render_report", lambda *_, **__: "<html></html>\n")
    # 3 steps of 64 images, and 72 images at a third of the cost: 216 s a run, 648 s a round.
    words = [*settings, f"out={tmp_path / 'runs'}", "images_per_second=1"]
    assert sweep([*words, "budget=22m", "dry_run=true"]) == 0
    out, said = capsys.readouterr()
    assert "allows 2 of the 6 remaining rounds (ERM: 1, CORAL: 1)" in said
    assert (json.loads(out)["rounds_to_run"], json.loads(out)["expected_seconds"]) == (2, 1296)
    assert sweep([*words, "budget=10m"]) == 2
    assert (
        "is too short: the next round, of 3 run(s), takes about 11 min" in capsys.readouterr().err
    )
    for n_done in (6, 12):
        assert sweep([*words, "budget=22m"]) == 0
        assert len(list(tmp_path.glob("runs/*/runs/*/status.json"))) == n_done


@pytest.mark.parametrize(("taken", "n_run"), [(10, 12), (19, 6), (100, 3)])
def test_slow_runs_give_rounds_back_but_none_is_left_half_done(
    settings, tmp_path, monkeypatch, taken, n_run
):
    clock, jobs = SimpleNamespace(now=0), plan(tmp_path, *settings).jobs
    monkeypatch.setattr("time.monotonic", lambda: clock.now)
    budget = Budget(125, SweepTimeEstimate({job.folder.name: 10 for job in jobs}, ""), jobs)
    queue = JobQueue(budget.selected_jobs, False, budget)
    while queue.jobs:
        job, clock.now = queue.take(), clock.now + taken
        queue.record_result(job, JobResult("done"))
    assert clock.now == n_run * taken


def test_the_disk_must_hold_all_of_a_commands_data_sets(settings, tmp_path, monkeypatch, capsys):
    words = [*(x for x in settings if not x.startswith("dataset=")), f"out={tmp_path / 'runs'}"]
    assert sweep([*words, f"dataset={tmp_path / 'data'}", "dry_run=true"]) == 0
    one = json.loads(capsys.readouterr().out)["disk_bytes"]
    monkeypatch.setattr("sweeps.space.free_bytes", lambda place: 1.5 * one)
    other = write_images(tmp_path / "other", seed=1)
    assert sweep([*words, f"dataset=[{tmp_path / 'data'},{other}]"]) == 2
    assert "This sweep needs" in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (1, "5 seconds"),
        (22, "20 seconds"),
        (89, "90 seconds"),
        (91, "2 minutes"),
        (4e4, "11 hours"),
    ],
)
def test_a_short_time_is_told_in_seconds(seconds, words):
    assert format_duration(seconds) == f"about {words}"


def test_a_busy_moment_does_not_lengthen_the_forecast(settings, tmp_path, monkeypatch):
    ticks = count(step=1000.0)  # The wall's clocks leap, as when others have the cores.
    planned = plan(tmp_path, *settings)
    for clock in ("perf_counter", "monotonic"):
        monkeypatch.setattr(f"time.{clock}", lambda: next(ticks))
    assert max(estimate_sweep_time(planned, planned.jobs).seconds_by_run.values()) < 1000
