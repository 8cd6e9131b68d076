import pytest
import tqdm.std

from benchmark.common.console import progress_bar


@pytest.mark.parametrize("done_before", [0, 40])
def test_time_left_counts_the_waits_between_redraws(monkeypatch, capsys, done_before):
    now = 0
    monkeypatch.setattr(tqdm.std, "time", lambda: now)
    with progress_bar(done_before + 20, "Training", "run", done_before) as progress:
        for _ in range(2):
            for _ in range(30):
                now += 20
                progress.update(0)
            progress.update(2)
        now += 20
        progress.update(0)
        last_drawn = capsys.readouterr().err.split("\r")[-1]
    # Four runs in 1,220 seconds leave 4,880 for the other sixteen.
    assert "[20:20<1:21:20" in last_drawn
