"""Fit a scikit-learn estimator in a sweep. Its ONNX graph is what is scored."""

import inspect
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from algorithms import Task, Terms
from algorithms.estimators import ProblemSize
from algorithms.registry import find_object
from benchmark.common.errors import UserError
from benchmark.common.label_types import label_type_of
from benchmark.config import RunConfig, TuningSettings
from benchmark.data.dataset import Dataset
from benchmark.estimators import KIND, build_estimator, check_saveable, convert_to_onnx
from benchmark.inputs.feed import Feed, LoadedInputs
from benchmark.inputs.samples import Stored
from benchmark.store.naming import Trial
from benchmark.training.graphs import OnnxModule
from benchmark.training.learner import Learner
from benchmark.training.weights import Arrays


class EstimatorLearner(Learner):
    """A learner that fits an estimator in one step, to the sources' pooled training rows."""

    kind = KIND  # "estimator", by which a stored run finds its learner

    def __init__(self, config: RunConfig, dataset: Dataset, inputs: LoadedInputs) -> None:
        super().__init__(config, dataset, inputs)
        # The 0 is the number of features: an estimator has none on which to measure V.
        self.task = Task(inputs.shape, 0, len(dataset.classes), len(self.sources), n_steps=1)
        self.candidate_steps = [0]

    @staticmethod
    def accepts(found: Any) -> bool:
        """Return whether `found`, which an algorithm's name resolves to, gives an estimator."""
        return hasattr(found, "get_params") or inspect.isfunction(found)

    @staticmethod
    def hyperparameter_names(name: str) -> Collection[str]:
        """Return the parameters of the named estimator, as a regressor or as a classifier."""
        return {
            x
            for n_outputs in (1, 2)
            for x in build_estimator(
                find_object(name), ProblemSize(n_outputs=n_outputs)
            ).get_params()
        }

    @staticmethod
    def complete_trial(trial: Trial, tuning: TuningSettings) -> Trial:
        """Apply the fixed `hparams`. An estimator has no random search or weight averaging."""
        names = EstimatorLearner.hyperparameter_names(trial.algorithm)
        fixed = {name: value for name, value in tuning.hparams.items() if name in names}
        return replace(trial, hparams=trial.hparams | fixed, draw=0, averaging="none")

    @staticmethod
    def check(trial: Trial, feed: Feed) -> None:
        """Refuse, before any run, an estimator that can't be fitted here or saved as ONNX."""
        if not feed.is_vector:
            raise UserError(f"{trial.algorithm} needs a table, or embeddings: set preset=probe.")
        (width,) = feed.resource_needs().input_shape
        # `check_saveable` fits it to 60 random rows.
        fit_options = {"sample_weight": np.ones(60)} if feed.protocol.class_balanced else {}
        make = partial(_build_for_run, trial)
        check_saveable(trial.algorithm, make, width, feed.dataset.label_type, **fit_options)

    @staticmethod
    def restore(description: Stored, weights: Arrays, device: str, may_import: bool) -> OnnxModule:
        """Rebuild an exported model from its ONNX graph, which `weights` holds.

        `may_import` allows importing a user's own code, which a graph never needs.
        """
        return OnnxModule(weights, label_type_of(description["classes"]))

    def update(self, step: int) -> Terms:
        rows = np.concatenate(self.training_rows)
        x = self.inputs.batch(rows).cpu().numpy()
        labels = self.dataset.labels[rows]
        balanced_weights = len(labels) / len(set(labels)) / np.bincount(labels)[labels]
        fit_options = (
            {"sample_weight": balanced_weights} if self.config.protocol.class_balanced else {}
        )
        label_type = self.dataset.label_type
        size = ProblemSize(len(x), x.shape[1], label_type.n_outputs)
        estimator = _build_for_run(self.config, size)
        # `targets` are the labels, standardised if they are numbers, and not target domains.
        estimator.fit(x, self.targets[rows], **fit_options)
        self.model = OnnxModule(convert_to_onnx(estimator, x, label_type), label_type)
        return {}

    def weights(self) -> Arrays:
        return self.model.weights


def _build_for_run(trial: Trial, problem: ProblemSize) -> Any:
    return build_estimator(find_object(trial.algorithm), problem, trial.seed, trial.hparams)
