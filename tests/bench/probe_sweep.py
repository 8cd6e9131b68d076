"""The 400-run probe sweep, against the same runs one after another in a plain loop."""

import subprocess
import sys

import numpy as np
import pandas as pd
import torch

from benchmark.inputs import open_inputs
from benchmark.store.runs import Candidate, Snapshot
from benchmark.trainer import Trainer
from selection.scoring import score_candidate
from tests.bench.harness import Row, apart, timed
from tests.sweeping import plan, rows_of


def settings(place):
    data = ["dataset=PACS", f"data_dir={place.data_dir}", f"weights={place.weights}"]
    return [*data, "preset=probe", "device=cpu", f"out={place.scratch / 'probe'}"]


def start(place, *more):
    command = [sys.executable, "-m", "sweeps", *settings(place), *more]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def ours(place):
    start(place, "prepare_only=true")
    seconds, _ = timed(start, place)
    return seconds, rows_of(place.scratch / "probe").set_index(["run", "step"]).val_acc


def _plain_run(job, sweep, inputs, scratch):
    """It borrows our first weights, batches and losses, so that both sides do the same sums."""
    dataset, trainer = sweep.dataset, Trainer(job.config, sweep.dataset, inputs)
    model, x, y = trainer.algorithm, inputs.store, torch.from_numpy(dataset.labels)
    is_validation = np.zeros(len(dataset), dtype=bool)
    is_validation[np.concatenate([split.validation for split in trainer.splits])] = True
    is_source = np.isin(dataset.domain_ids, trainer.sources)
    candidate_steps = job.config.protocol.candidate_steps()
    for step in range(job.config.protocol.steps):
        if step == 0 or (model.switch and step == model.switch.step):
            optimizer = torch.optim.Adam(model.parameters(), lr=model.hp.lr)
        rows = torch.from_numpy(trainer.draw_rows(trainer.seed_step(step)))
        loss, _ = model.loss(x[rows], y[rows], step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step in candidate_steps:
            with torch.no_grad():
                features = model.features(x)
                hits = (model.classify(features).argmax(1) == y).numpy()
            columns = (features.half().numpy(), dataset.labels, dataset.domain_ids, is_validation)
            parts = [
                Snapshot(*(each[mask] for each in columns)) for mask in (is_source, ~is_source)
            ]
            candidate = Candidate("", *parts, model.head.weight.detach().numpy())
            scores = score_candidate(candidate, sweep.setting.scoring)
            np.savez(scratch / "snapshot", *columns, *scores.per_feature.values())
            torch.save(model.state_dict(), scratch / "weights.pt")
            accuracies = [hits[trainer.splits[each].validation].mean() for each in trainer.sources]
            yield (job.folder.name, step), np.mean(accuracies)


def plain(place):
    """One seed's 80 runs, scaled to five."""
    sweep = plan(place.scratch, *settings(place), "seeds=0")
    inputs = open_inputs(
        sweep.dataset, sweep.setting.protocol, sweep.setting.request.cache_dir, "cpu"
    )
    list(
        _plain_run(sweep.jobs[0], sweep, inputs, place.scratch)
    )  # One-off costs must not be scaled.
    seconds, accuracies = timed(
        lambda: dict(
            each for job in sweep.jobs for each in _plain_run(job, sweep, inputs, place.scratch)
        )
    )
    return 5 * seconds, pd.Series(accuracies)


def rows(place):
    mine, peer = apart(ours, place), apart(plain, place)
    difference = np.abs(mine.answer[peer.answer.index].to_numpy() - peer.answer.to_numpy()).mean()
    yield Row("The 400-run `probe` sweep", "Plain loop", mine, peer, difference, 0.005)
