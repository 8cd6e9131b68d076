"""`deploy` for a table, as scikit-learn estimators. They write no files."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from algorithms.registry import find_object, is_algorithm
from benchmark.common.errors import UserError, suggest
from benchmark.common.machine import usable_cores
from benchmark.common.tables import FileTable
from benchmark.config import TrainingProtocol
from benchmark.data.dataset import Dataset
from benchmark.data.names import CLASSIFICATION, NO_COLUMN, REGRESSION, ColumnNames, column_key
from benchmark.data.tables.columns import from_frame
from benchmark.data.tables.opening import build_dataset
from benchmark.data.tables.parsing import parse_table
from benchmark.estimators import build_estimator
from selection.metrics import ACCURACY, find_metric
from sweeps.deploy.deployed_model import ModelCard
from sweeps.deploy.fitting.trials import BlendSettings
from sweeps.deploy.inputs import site_reader_for
from sweeps.deploy.job import (
    CLASS_BALANCED_METRICS,
    DeployJob,
    samples_for_blend,
    with_encoder_for_site,
)
from sweeps.deploy.model.onnx_export import ONNX, as_onnx

_SETTINGS = ("group", "time", "ignore", "keep", "categories", "text", "date_format", "min_count")
_AS_A_SETTING = " Here, columns.KEY=VALUE is written columns={'KEY': VALUE}."
_SITE = "shiftbed's site"


class _ShiftEstimator(BaseEstimator):
    """Holds what `ShiftClassifier` and `ShiftRegressor` share."""

    _task: ClassVar[str]
    __metadata_request__fit: ClassVar = {"sites": True}

    def __init__(
        self,
        algorithms: Sequence[Any] | None = None,
        *,
        metric: str | None = None,
        columns: Mapping[str, Any] | None = None,
        backbone: str | None = None,
        time_limit: float | None = None,
        force: bool = False,
        n_jobs: int | None = -1,
        random_state: int | None = 0,
        adapt: bool = False,
    ) -> None:
        self.algorithms, self.metric, self.columns = algorithms, metric, columns
        self.backbone, self.time_limit, self.force = backbone, time_limit, force
        self.adapt, self.n_jobs, self.random_state = adapt, n_jobs, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sites: Any = None, new_site: Any = None) -> Self:
        """Fit the model. `sites` has each row's site, and `new_site` unlabelled rows like X.

        The card is made for `new_site`, and with `adapt=True` the model is adapted to it.
        """
        start = time.monotonic()
        if self.adapt and new_site is None:
            raise UserError("adapt=True needs rows to adapt to. Give fit(..., new_site=X_new).")
        if self.time_limit is not None and not self.time_limit > 0:
            raise UserError(f"time_limit is a number of seconds above 0, not {self.time_limit}.")
        frame = self._frame(X, is_first=True)
        label = name if isinstance(name := getattr(y, "name", None), str) and name else "label"
        while column_key(label) in {*map(column_key, frame.columns), NO_COLUMN}:
            label = f"the {label}"
        y = column_or_1d(y, warn=True)
        check_consistent_length(frame, y, sites)
        dataset = self._dataset(frame, y, sites, label, has_names=isinstance(X, pd.DataFrame))
        protocol = TrainingProtocol(
            self.backbone or "mlp", hidden=[1], tabular=True, eval_batch_size=4096
        )
        read_site = (
            None if new_site is None else methodcaller("read_objects", self._frame(new_site))
        )
        samples = samples_for_blend(with_encoder_for_site(protocol, dataset, read_site), dataset)
        site = read_site(site_reader_for(samples)) if read_site else None
        metric = find_metric(self.metric or ACCURACY, dataset.subgroups, dataset.label_type)
        sources, override_hint = range(len(dataset.domains)), "" if self.force else "set force=True"
        if site:
            site.cells = {}
        job = DeployJob.validate(dataset, samples, site, metric, label, sources, override_hint)
        seed = self.random_state or 0
        job.check_estimators_can_be_saved(learners := self._learners(seed))
        threads = usable_cores() if self.n_jobs == -1 else max(self.n_jobs or 1, 1)
        how = (
            metric.name in CLASS_BALANCED_METRICS,
            start + (self.time_limit or math.inf),
            threads,
            seed,
        )
        deployment = job.deploy_blend(
            BlendSettings(metric, learners, (), *how, adapt=self.adapt), cache_dir=None
        )
        self.model_, self.card_ = replace(deployment.model, force=self.force), deployment.card
        self._learn_labels(y, dataset)
        return self

    def _frame(self, X: Any, is_first: bool = False) -> pd.DataFrame:
        """Return X as a DataFrame. A DataFrame's columns go by name, so their order is free."""
        is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
        if is_flat and any(isinstance(cell, str) for cell in X):
            X = pd.DataFrame({"text": list(X)})
        if isinstance(X, pd.DataFrame):
            if is_first:
                validate_data(self, X.rename(columns=str), skip_check_array=True)
                self._names = list(map(str, X.columns))
            frame = X.rename(columns=str).reset_index(drop=True)
            are_numbered = self._names[0] == "x0" and "x0" not in frame
            return self._frame(X.to_numpy()) if are_numbered else frame
        least = 2 if is_first else 1
        X = validate_data(
            self, X, reset=is_first, ensure_all_finite="allow-nan", ensure_min_samples=least
        )
        if is_first:
            self._names = [f"x{at}" for at in range(X.shape[1])]
        return pd.DataFrame(X, columns=self._names)

    def _dataset(
        self, frame: pd.DataFrame, y: np.ndarray, sites: Any, label: str, has_names: bool
    ) -> Dataset:
        """Return X, y and the sites as a data set, parsed as a file of them would be."""
        for key in (settings := dict(self.columns or {})).keys() - _SETTINGS:
            raise UserError(f"columns has no setting '{key}'. {suggest(key, _SETTINGS)}")
        for key in settings.keys() & {"ignore", "keep", "categories", "text"}:
            settings[key] = [settings[key]] if isinstance(settings[key], str) else [*settings[key]]
        if not has_names:  # Whoever made an array has chosen its columns.
            settings = {"keep": [] if "text" in frame else self._names, **settings}
            settings |= {"text": ["text"]} if "text" in frame else {}
        if self._task == CLASSIFICATION and not pd.isna(y).any():
            check_classification_targets(y)
        parts = {label: y} | ({} if sites is None else {_SITE: column_or_1d(sites)})
        domain = NO_COLUMN if sites is None else _SITE
        names = ColumnNames(NO_COLUMN, label, domain, task=self._task, **settings)
        try:
            table = FileTable(from_frame(pd.concat([frame, pd.DataFrame(parts)], axis=1)))
            return build_dataset("the table", names, parse_table(table, "It", names))
        except (UserError, pa.ArrowException) as error:
            hint = _AS_A_SETTING if "columns." in str(error) else ""
            raise UserError(f"X and y: {error}{hint}") from None

    def _learners(self, seed: int) -> dict[str, Any]:
        """Return a function that builds each of `algorithms`, by a name of its own."""
        learners: dict[str, Any] = {}
        listed = [self.algorithms] if isinstance(self.algorithms, str) else self.algorithms
        for given in listed or ():
            maker = find_object(given) if isinstance(given, str) else given
            if is_algorithm(maker):
                raise UserError(f"{given} trains a network in a sweep. Use shiftbed deploy for it.")
            name = getattr(maker, "__name__", type(maker).__name__)
            name = f"{name} {len(learners) + 1}" if name in learners else name
            learners[name] = partial(build_estimator, maker, seed=seed)
        return learners

    def _learn_labels(self, y: np.ndarray, dataset: Dataset) -> None: ...

    def _outputs(self, X: Any) -> np.ndarray:
        """Return the outputs, with the baseline's answer for a row that has no value at all."""
        check_is_fitted(self)
        outputs = self.model_.probabilities(self._frame(X))
        return np.where(np.isnan(outputs), self.model_.record["guess"], outputs)

    def predictions(
        self, X: Any, coverage: float | None = None, precision: float | None = None
    ) -> pd.DataFrame:
        """Return the columns that `shiftbed predict --probabilities` prints."""
        check_is_fitted(self)
        found = self.model_.predictions(self._frame(X), coverage, precision)
        return found.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else found

    def check(self, X: Any, y: Any = None) -> ModelCard:
        """Return the card for any site's rows. Labels only measure."""
        check_is_fitted(self)
        return self.model_.check(self._frame(X), y)

    def save(self, path: str | os.PathLike[str], onnx: bool = False) -> None:
        """Write a model folder, for `shiftbed.load`, `shiftbed predict` and `shiftbed check`."""
        check_is_fitted(self)
        portable = {ONNX: as_onnx(self.model_)} if onnx else {}
        self.model_.save(Path(path), self.card_.files() | portable)


class ShiftClassifier(ClassifierMixin, _ShiftEstimator):
    """A blend of classifiers, weighted by how each did on sites that it had not seen.

    docs/deploying.md describes the parameters. After `fit`, `card_` says whether to use it.
    """

    _task = CLASSIFICATION

    def _learn_labels(self, y: np.ndarray, dataset: Dataset) -> None:
        """Map the model's classes, which are sorted as text, to scikit-learn's `classes_`."""
        assert dataset.row_numbers is not None
        self.classes_, codes = np.unique(y, return_inverse=True)
        firsts = np.unique(dataset.labels, return_index=True)[1]
        self._places = codes[dataset.row_numbers[firsts] - 1]

    def predict_proba(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        probabilities = np.zeros((len(outputs), len(self.classes_)), np.float32)
        probabilities[:, self._places] = outputs
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        answers = self.predict_proba(X).argmax(1)
        return self.classes_[answers]


class ShiftRegressor(RegressorMixin, _ShiftEstimator):
    """A blend of regressors, weighted by how each did on sites that it had not seen.

    `predictions` also gives each row's interval.
    """

    _task = REGRESSION

    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X)[:, 0]
