"""A model in training: its batches, its updates and its weight average."""

from statistics import fmean
from typing import Any

import numpy as np

from algorithms import Task, Terms
from algorithms.averaging import SWAD, Averager, MovingAverage
from algorithms.seeding import seed_hash
from benchmark.config import RunConfig
from benchmark.data.dataset import Dataset
from benchmark.data.split import split_domains, validation_share
from benchmark.devices import seed_generators, send
from benchmark.inputs import Inputs, kind_of
from benchmark.training.batches import Batches
from benchmark.training.evaluation import Evaluator
from benchmark.training.model import build_algorithm


class Trainer:
    """All randomness follows from (seed, draw, step), and none from the data or the target.

    Runs of one seed therefore share their first weights and batches, which pairs comparisons.
    """

    def __init__(self, config: RunConfig, dataset: Dataset, inputs: Inputs) -> None:
        self.config, self.dataset = config, dataset
        protocol, device = config.protocol, inputs.device
        unseen = (config.target, config.held_out)
        names = dataset.short_names
        self.sources = [i for i, name in enumerate(names) if protocol.trains_on(name, unseen)]
        self.unseen = [i for i, name in enumerate(names) if name in unseen]
        share = validation_share(config.hparams)
        self.splits = split_domains(dataset, config.seed, protocol.stratify, share)
        pools = [self.splits[source].train for source in self.sources]
        inputs.fit(np.concatenate(pools))

        seed_generators(seed_hash(config.seed, config.draw, "backbone"), device)
        self.backbone = kind_of(protocol).backbone(inputs.shape)
        # Again, because a backbone that was loaded earlier draws nothing.
        seed_generators(seed_hash(config.seed, config.draw, "head"), device)
        task = Task(inputs.shape, self.backbone.n_features, len(dataset.classes), len(self.sources))
        self.algorithm = build_algorithm(config, self.backbone, task, device).train()

        self.inputs = inputs
        inputs.normalise_for(self.backbone)
        self.evaluator = Evaluator(
            self.algorithm, dataset, self.inputs, self.splits, protocol.eval_batch_size
        )
        size, labels = (
            self.algorithm.hp.batch_size,
            dataset.labels if protocol.class_balanced else None,
        )
        self.batches = Batches(pools, size, config.seed, config.draw, labels)
        self.averager = self._make_averager()

    def _make_averager(self) -> Averager:
        protocol = self.config.protocol
        if self.config.averaging == "sma":
            return MovingAverage(self.algorithm, int(protocol.sma_start * protocol.steps))
        if self.config.averaging == "swad":
            return SWAD(self.algorithm, max(1, protocol.steps // protocol.swad_measurements))
        return Averager(self.algorithm)

    def update(self, step: int) -> Terms:
        batch = self.batches.at(step)
        rows = batch.rows
        seed_generators(batch.torch_seed, self.inputs.device)
        x = self.inputs.for_training(rows.ravel(), batch.random)
        x = x.view(*rows.shape, *x.shape[1:])
        y = send(self.dataset.labels[rows], self.inputs.device)
        terms = self.algorithm.scheduled_update(x, y, step)
        needs_loss = self.averager.needs_loss(step)
        loss = self.evaluator.validation_loss(self.sources) if needs_loss else None
        self.averager.observe(step, loss)
        return terms

    def accuracies(self) -> dict[str, float]:
        """For a curve: as a candidate's would be, without storing one."""
        accuracy, found = self.evaluator.accuracy, {}
        with self.averager.applied():
            found["val_acc"] = fmean(accuracy(self.splits[x].validation) for x in self.sources)
            if self.config.target in (names := self.dataset.short_names):
                split = self.splits[names.index(self.config.target)]
                found["target_acc"] = accuracy(split.train, split.validation)
        return found

    def state_dict(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm.training_state(), "average": self.averager.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.algorithm.load_training_state(state["algorithm"])
        self.averager.load_state_dict(state["average"])

    def weights(self) -> dict[str, np.ndarray]:
        return {name: each.cpu().numpy() for name, each in self.algorithm.candidate_state().items()}
