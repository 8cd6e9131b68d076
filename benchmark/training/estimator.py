"""A scikit-learn classifier. It is kept as an ONNX graph, which is also what is scored."""

import inspect
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from algorithms import Task, Terms
from algorithms.registry import find_object
from benchmark.backbones.runtime import runner
from benchmark.common.errors import UserError, reason_of
from benchmark.config import RunConfig, Tuning
from benchmark.data.dataset import Dataset
from benchmark.inputs.samples import Samples, Stored
from benchmark.store.naming import Trial
from benchmark.training.learner import Learner
from benchmark.training.weights import Arrays

# A tree can be certain, and a loss must stay finite.
_LEAST_PROBABILITY = 1e-6
_ROWS_TO_COMPARE, _TOLERANCE = 200, 0.01


class Graph(nn.Module):
    """It has no features."""

    def __init__(self, weights: Arrays, n_classes: int) -> None:
        super().__init__()
        self.weights, self.n_classes = weights, n_classes
        self._run = runner(weights["graph"].tobytes())

    def predict(self, x: Tensor) -> Tensor:
        probabilities = np.zeros((len(x), self.n_classes), np.float32)
        probabilities[:, self.weights["classes"]] = self._run(x.cpu().numpy())
        return torch.from_numpy(probabilities).clamp(min=_LEAST_PROBABILITY).log().to(x.device)

    def features_and_logits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x[:, :0], self.predict(x)


class EstimatorLearner(Learner):
    """It is fitted in one step, to the sources' training rows together."""

    kind = "estimator"

    def __init__(self, config: RunConfig, dataset: Dataset, samples: Samples) -> None:
        super().__init__(config, dataset, samples)
        self.task = Task(samples.shape, 0, len(dataset.classes), len(self.sources), n_steps=1)
        self.candidate_steps = [0]

    @staticmethod
    def accepts(found: Any) -> bool:
        return hasattr(found, "predict_proba") or inspect.isfunction(found)

    @staticmethod
    def hyperparameter_names(name: str) -> Collection[str]:
        return find_object(name)().get_params()

    @staticmethod
    def complete(trial: Trial, tuning: Tuning) -> Trial:
        """It has no random search and no weights to average."""
        names = EstimatorLearner.hyperparameter_names(trial.algorithm)
        fixed = {name: value for name, value in tuning.hparams.items() if name in names}
        return replace(trial, hparams=trial.hparams | fixed, draw=0, averaging="none")

    @staticmethod
    def check(trial: Trial, samples: Samples, dataset: Dataset, cache_dir: Path) -> None:
        if not samples.is_vector:
            raise UserError(f"{trial.algorithm} needs a table, or embeddings: set preset=probe.")
        (width,), labels = samples.demands(dataset, cache_dir).input_shape, np.arange(60) % 2
        x = np.random.default_rng(0).normal(size=(len(labels), width)).astype(np.float32)
        try:
            _fitted(trial, x, labels, samples.protocol.class_balanced)
        except Exception as error:  # An estimator can be any code.
            raise UserError(
                f"{trial.algorithm} can't be fitted and saved without pickle ({reason_of(error)}). "
                "Check its settings, or name a classifier that skl2onnx converts."
            ) from None

    @staticmethod
    def restore(
        description: Stored, samples: Samples, weights: Arrays, device: str, may_import: bool
    ) -> Graph:
        return Graph(weights, description["task"]["n_classes"])

    def update(self, step: int) -> Terms:
        rows = np.concatenate(self.training_rows)
        x, labels = self.samples.batch(rows).cpu().numpy(), self.dataset.labels[rows]
        weights = _fitted(self.config, x, labels, self.config.protocol.class_balanced)
        self.model = Graph(weights, self.task.n_classes)
        return {}

    def weights(self) -> Arrays:
        return self.model.weights


def _fitted(trial: Trial, x: np.ndarray, labels: np.ndarray, is_balanced: bool) -> Arrays:
    from skl2onnx import to_onnx

    estimator = find_object(trial.algorithm)()
    seeds = {name: trial.seed for name in estimator.get_params() if name.endswith("random_state")}
    estimator.set_params(**seeds | trial.hparams)
    shares = len(labels) / len(set(labels)) / np.bincount(labels)[labels]
    estimator.fit(x, labels, **({"sample_weight": shares} if is_balanced else {}))
    some = x[:_ROWS_TO_COMPARE]
    graph = to_onnx(estimator, some, options={"zipmap": False}).SerializeToString()
    if (gap := np.abs(runner(graph)(some) - estimator.predict_proba(some)).mean()) > _TOLERANCE:
        raise UserError(f"Its ONNX form gives probabilities that differ by {gap:.2g} on average")
    return {"graph": np.frombuffer(graph, np.uint8), "classes": estimator.classes_}
