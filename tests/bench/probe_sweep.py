"""The 400-run probe sweep, against the same runs one after another in a plain loop."""

import subprocess
import sys

import numpy as np
import pandas as pd
import torch

from benchmark.inputs import kind_of
from benchmark.store.runs import Candidate, Snapshot
from benchmark.training.trainer import Trainer
from selection.scoring import score_candidate
from tests.bench.harness import Row, apart, timed
from tests.bench.plain_losses import LOSSES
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


def _our_loss(model, x, y, step):
    return model.loss(x, y, step)[0]


def _plain_run(job, sweep, inputs, scratch, with_our_losses):
    """It borrows our first weights and batches, so that both sides reach the same answers."""
    loss_of = _our_loss if with_our_losses else LOSSES[job.config.algorithm]
    dataset, trainer = sweep.dataset, Trainer(job.config, sweep.dataset, inputs)
    model, x, y = trainer.algorithm, inputs.store, torch.from_numpy(dataset.labels)
    is_validation = np.zeros(len(dataset), dtype=bool)
    is_validation[np.concatenate([split.validation for split in trainer.splits])] = True
    is_source = np.isin(dataset.domain_ids, trainer.sources)
    candidate_steps = job.config.protocol.candidate_steps()
    for step in range(job.config.protocol.steps):
        if step == 0 or (model.switch and step == model.switch.step):
            optimizer = torch.optim.Adam(model.parameters(), lr=model.hp.lr)
        batch = trainer.batches.draw(step)
        torch.default_generator.manual_seed(batch.torch_seed)
        rows = torch.from_numpy(batch.rows)
        loss = loss_of(model, x[rows], y[rows], step)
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


def plain(place, with_our_losses):
    """A tenth of the runs, scaled: each setting twice, and each target ten times."""
    sweep = plan(place.scratch, *settings(place), "seeds=0")
    setting = sweep.setting
    inputs = kind_of(setting.protocol).open(sweep.dataset, setting.request.cache_dir, "cpu")
    jobs = [job for index, job in enumerate(sweep.jobs) if index % 2 == index // 4 % 2]

    def run(jobs):
        runs = (_plain_run(job, sweep, inputs, place.scratch, with_our_losses) for job in jobs)
        return pd.Series(dict(candidate for run in runs for candidate in run))

    run(jobs[:1])  # One-off costs must not be scaled.
    seconds, accuracies = timed(run, jobs)
    return seconds * 400 / len(jobs), accuracies


def rows(place):
    mine = apart(ours, place)
    for name, with_our_losses in (("Plain loop", False), ("Plain loop on our losses", True)):
        peer = apart(plain, place, with_our_losses)
        difference = np.abs(mine.answer[peer.answer.index].to_numpy() - peer.answer.to_numpy())
        yield Row("The 400-run `probe` sweep", name, mine, peer, difference.mean(), 0.005)
