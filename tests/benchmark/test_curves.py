"""Curves of losses and accuracies, in a run's metrics and as TensorBoard events."""

import pytest

from sweeps.jobs import JobRunner
from tests.sweeping import TINY, plan, sweep_here

ONE = [*TINY, "algorithms=CORAL", "hparams.lr=0.01", "hparams.mmd_gamma=1", "targets=U"]


@pytest.mark.parametrize("averaging", ["none", "sma"])
def test_curves_meet_the_candidates_and_change_no_training(tmp_path, averaging):
    plain, curved = (
        sweep_here(tmp_path / str(len(more)), *ONE, f"averaging={averaging}", *more)
        for more in ([], ["curve_every=4"])
    )
    before, after = (each.jobs[0].folder.read("metrics") for each in (plain, curved))
    assert before["candidates"] == after["candidates"]
    points = {point["step"]: point for point in after["losses"]}
    assert list(points) == [0, 4, 8, 10, 12, 16, 20]
    for row in curved.folder.table().rows.itertuples():
        assert points[row.step]["val_acc"] == row.val_acc
        assert points[row.step]["target_acc"] == row.target_acc


def test_tensorboard_reads_the_same_curves_after_a_resume(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    sweep = plan(tmp_path, *ONE, "curve_every=5", "tensorboard=true")
    job, workbench, stops = sweep.jobs[0], JobRunner(sweep.context, "cpu"), iter(range(99))
    assert workbench.run_job(job, lambda: next(stops) == 7).state == "stopped"
    assert workbench.run_job(job).state == "done"
    events = EventAccumulator(str(job.folder.path / "tensorboard")).Reload()
    points = job.folder.read("metrics")["losses"]
    for name in points[0].keys() - {"step"}:
        assert [each.step for each in events.Scalars(name)] == [0, 5, 10, 15, 20]
        values = [each.value for each in events.Scalars(name)]
        assert values == pytest.approx([point[name] for point in points])
