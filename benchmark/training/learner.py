"""The interface through which sweeps, runs and saved models use any way to fit a candidate."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from algorithms import Task, Terms
from benchmark.common.labels import quantile_bins, standardise_targets
from benchmark.config import RunConfig, Tuning
from benchmark.data.dataset import Dataset
from benchmark.data.split import split_domains, validation_share
from benchmark.inputs.samples import Samples, Stored
from benchmark.store.naming import Trial
from benchmark.training.evaluation import Evaluator
from benchmark.training.weights import Arrays


class Learner(ABC):
    """A way to fit one run. A sweep chooses the learner by the names in `algorithms`."""

    kind: ClassVar[str]
    task: Task
    model: Any  # a module with `predict` and `features_and_logits`
    candidate_steps: list[int]  # The last of them ends the run.

    def __init__(self, config: RunConfig, dataset: Dataset, samples: Samples) -> None:
        self.config, self.dataset, self.samples = config, dataset, samples
        self.sources = config.sources(dataset.short_names)
        share = validation_share(config.hparams)
        self.splits = split_domains(dataset, config.split_seed, config.protocol.stratify, share)
        self.training_rows = [self.splits[source].train for source in self.sources]
        self.weights_id = samples.weights_id or config.weights_key
        samples.fit(rows := np.concatenate(self.training_rows))
        self.targets, self.unit = standardise_targets(dataset.truth, rows)
        self._cells = (
            quantile_bins(self.targets, self.targets[rows]) if self.unit else dataset.labels
        )

    @staticmethod
    @abstractmethod
    def accepts(found: Any) -> bool:
        """Return whether this learner fits the object that an algorithm's name resolves to."""

    @staticmethod
    @abstractmethod
    def hyperparameter_names(name: str) -> Collection[str]: ...

    @staticmethod
    @abstractmethod
    def complete(trial: Trial, tuning: Tuning) -> Trial:
        """Fill in a trial that has one cell of a grid with all the values that name its run."""

    @staticmethod
    @abstractmethod
    def check(trial: Trial, samples: Samples, dataset: Dataset, cache_dir: Path) -> None:
        """Refuse, before any run, what could not be fitted or saved."""

    @staticmethod
    @abstractmethod
    def restore(
        description: Stored, samples: Samples, weights: Arrays, device: str, may_import: bool
    ) -> Any:
        """Rebuild the `model` from an export."""

    @staticmethod
    def standalone(stored: Stored, weights_id: str, weights: Arrays) -> tuple[Stored, Arrays]:
        """Convert a run's config and a candidate's weights to those of a self-contained model."""
        return stored, weights

    @abstractmethod
    def update(self, step: int) -> Terms:
        """Take one training step, and return the terms to log."""

    @abstractmethod
    def weights(self) -> Arrays:
        """Return the arrays to store for the current model."""

    def head(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight and bias that turn the model's features into logits."""
        return np.zeros((self.task.n_classes, 0), "f4"), np.zeros(self.task.n_classes, "f4")

    def extra_columns(self) -> dict[str, Any]:
        """Return extra columns of the candidate table for this step's candidate."""
        return {}

    def as_candidate(self) -> AbstractContextManager:
        """Return a context in which the model has the weights of this step's candidate."""
        return nullcontext()

    def state_dict(self) -> dict[str, Any]:
        """Return the state that is needed to resume between two steps."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None: ...  # noqa: B027

    def compile(self) -> None: ...  # noqa: B027

    @property
    def evaluator(self) -> Evaluator:
        protocol = self.config.protocol
        augmented = self.sources if protocol.augment_evaluation else []
        data = (self.dataset, self.samples, self.splits, self._cells, self.unit)
        return Evaluator(
            self.model, *data, protocol.eval_batch_size, augmented, protocol.max_cell_size
        )

    def accuracies(self) -> dict[str, float]:
        """Return a candidate's accuracies for the training curve, without storing one."""
        accuracy, results = self.evaluator.accuracy, {}
        with self.as_candidate():
            results["val_acc"] = fmean(accuracy(self.splits[x].validation) for x in self.sources)
            if self.config.target in (names := self.dataset.short_names):
                split = self.splits[names.index(self.config.target)]
                results["target_acc"] = accuracy(split.train, split.validation)
        return results
