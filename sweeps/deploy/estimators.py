"""`ShiftClassifier` and `ShiftRegressor`: a table's deploy as scikit-learn estimators.

They run the same `DeployJob` as the command, on data in memory, and write no file until `save`.
"""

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

from algorithms.estimators import ESTIMATORS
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
from sweeps.deploy.card.model_card import ModelCard
from sweeps.deploy.fitting.cross_validation import EstimatorFactory
from sweeps.deploy.fitting.trials import BlendSettings
from sweeps.deploy.inputs import site_reader_for
from sweeps.deploy.job import (
    CLASS_BALANCED_METRICS,
    DeployJob,
    samples_for_blend,
    with_encoder_for_site,
)

# These are the keys that the parameter `columns` accepts. docs/tables.md explains them.
_COLUMN_SETTINGS = (
    "group",
    "time",
    "ignore",
    "keep",
    "categories",
    "text",
    "date_format",
    "min_count",
)
_COLUMN_SETTING_HINT = " Here, columns.KEY=VALUE is written columns={'KEY': VALUE}."
# The sites are added to X as a column of this name, which no user's column should have.
_SITE_COLUMN = "shiftbed's site"


def _name_label_column(y: Any, frame: pd.DataFrame) -> str:
    """Return the name of y, or "label", changed if necessary to differ from the columns of X."""
    name = getattr(y, "name", None)
    if not (isinstance(name, str) and name):
        name = "label"
    taken = {*map(column_key, frame.columns), NO_COLUMN}
    while column_key(name) in taken:
        name = f"the {name}"
    return name


def _find_estimator(algorithm: Any) -> Any:
    """Return the estimator, class or function that an entry of `algorithms` stands for."""
    if isinstance(algorithm, str) and algorithm in ESTIMATORS:
        return ESTIMATORS[algorithm]
    if not isinstance(algorithm, str | type):
        return algorithm
    from algorithms.registry import find_object, is_algorithm  # This loads torch.

    maker = find_object(algorithm) if isinstance(algorithm, str) else algorithm
    if is_algorithm(maker):
        raise UserError(f"{algorithm} trains a network in a sweep. Use shiftbed deploy for it.")
    return maker


class _ShiftEstimator(BaseEstimator):
    """What `ShiftClassifier` and `ShiftRegressor` share.

    `algorithms` are the estimators to blend, by name or as unfitted objects. `columns` says how to
    read X, as in {"ignore": ["id"]}. `backbone` names the encoder of free text. `time_limit` is in
    seconds. `force` predicts even for a site that fails a check. `adapt` fits the model to the
    unlabelled rows of `new_site`.
    """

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
        self.algorithms = algorithms
        self.metric = metric
        self.columns = columns
        self.backbone = backbone
        self.time_limit = time_limit
        self.force = force
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.adapt = adapt

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sites: Any = None, new_site: Any = None) -> Self:
        """Fit the model. `sites` has each row's site, and `new_site` unlabelled rows like X.

        The card is made for `new_site`, and with `adapt=True` the model is adapted to it.
        """
        start_time = time.monotonic()
        if self.adapt and new_site is None:
            raise UserError("adapt=True needs rows to adapt to. Give fit(..., new_site=X_new).")
        if self.time_limit is not None and not self.time_limit > 0:
            raise UserError(f"time_limit is a number of seconds above 0, not {self.time_limit}.")
        frame = self._as_frame(X, reset=True)
        label_column = _name_label_column(y, frame)
        y = column_or_1d(y, warn=True)
        check_consistent_length(frame, y, sites)
        has_names = isinstance(X, pd.DataFrame)
        dataset = self._as_dataset(frame, y, sites, label_column, has_names)
        job = self._make_job(dataset, label_column, new_site)

        seed = self.random_state or 0
        estimators = self._estimator_factories(seed)
        job.check_estimators_can_be_saved(estimators)
        settings = BlendSettings(
            job.metric,
            estimators,
            balance_classes=job.metric.name in CLASS_BALANCED_METRICS,
            deadline=start_time + (self.time_limit or math.inf),
            threads=usable_cores() if self.n_jobs == -1 else max(self.n_jobs or 1, 1),
            seed=seed,
            adapt=self.adapt,
        )
        deployment = job.deploy_blend(settings, cache_dir=None)
        self.model_ = replace(deployment.model, force=self.force)
        self.card_ = deployment.card
        self._set_classes(y, dataset)
        return self

    def _make_job(self, dataset: Dataset, label_column: str, new_site: Any) -> DeployJob:
        # "mlp" means that no text encoder is named. A blend trains no network of `hidden` widths.
        protocol = TrainingProtocol(
            self.backbone or "mlp", hidden=[1], tabular=True, eval_batch_size=4096
        )
        read_site = None
        if new_site is not None:
            read_site = methodcaller("read_objects", self._as_frame(new_site))
        samples = samples_for_blend(with_encoder_for_site(protocol, dataset, read_site), dataset)
        site = read_site(site_reader_for(samples)) if read_site else None
        if site:
            site.cells = {}  # No column of `new_site` is taken for a label.
        return DeployJob.validate(
            dataset,
            samples,
            site,
            find_metric(self.metric or ACCURACY, dataset.subgroups, dataset.label_type),
            label_column=label_column,
            sources=range(len(dataset.domains)),
            # An empty hint tells the job to go on without a column that it can't read.
            override_hint="" if self.force else "set force=True",
        )

    def _as_frame(self, X: Any, reset: bool = False) -> pd.DataFrame:
        """Return X as a DataFrame, and with `reset` remember its columns for later calls.

        A DataFrame's columns are matched by name, so their order does not matter.
        """
        is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
        if is_flat and any(isinstance(cell, str) for cell in X):
            X = pd.DataFrame({"text": list(X)})
        if isinstance(X, pd.DataFrame):
            if reset:
                validate_data(self, X.rename(columns=str), skip_check_array=True)
                self._column_names = list(map(str, X.columns))
            frame = X.rename(columns=str).reset_index(drop=True)
            was_fitted_on_array = self._column_names[0] == "x0" and "x0" not in frame
            return self._as_frame(X.to_numpy()) if was_fitted_on_array else frame
        min_samples = 2 if reset else 1
        X = validate_data(
            self, X, reset=reset, ensure_all_finite="allow-nan", ensure_min_samples=min_samples
        )
        if reset:
            self._column_names = [f"x{index}" for index in range(X.shape[1])]
        return pd.DataFrame(X, columns=self._column_names)

    def _column_settings(self, frame: pd.DataFrame, has_names: bool) -> dict[str, Any]:
        """Return the `columns` parameter as keyword arguments of `ColumnNames`."""
        settings = dict(self.columns or {})
        for key, value in settings.items():
            if key not in _COLUMN_SETTINGS:
                raise UserError(f"columns has no setting '{key}'. {suggest(key, _COLUMN_SETTINGS)}")
            if key in ("ignore", "keep", "categories", "text"):
                settings[key] = [value] if isinstance(value, str) else list(value)
        if has_names:
            return settings
        if "text" in frame:  # X was a list of texts.
            settings["text"] = ["text"]
        else:  # Whoever made an array has chosen its columns, so none is dropped as an id.
            settings.setdefault("keep", self._column_names)
        return settings

    def _as_dataset(
        self, frame: pd.DataFrame, y: np.ndarray, sites: Any, label_column: str, has_names: bool
    ) -> Dataset:
        """Return X, y and the sites as a data set, parsed as a file of them would be."""
        settings = self._column_settings(frame, has_names)
        if self._task == CLASSIFICATION and not pd.isna(y).any():
            check_classification_targets(y)
        extra_columns = {label_column: y}
        site_column = NO_COLUMN
        if sites is not None:
            site_column = _SITE_COLUMN
            extra_columns[site_column] = column_or_1d(sites)
        # These name the columns of the image path (there is none), the label and the domain.
        names = ColumnNames(NO_COLUMN, label_column, site_column, task=self._task, **settings)
        try:
            table = FileTable(from_frame(pd.concat([frame, pd.DataFrame(extra_columns)], axis=1)))
            return build_dataset("the table", names, parse_table(table, "It", names))
        except (UserError, pa.ArrowException) as error:
            hint = _COLUMN_SETTING_HINT if "columns." in str(error) else ""
            raise UserError(f"X and y: {error}{hint}") from None

    def _estimator_factories(self, seed: int) -> dict[str, EstimatorFactory]:
        """Return a function that builds each of `algorithms`, under a unique name."""
        factories: dict[str, EstimatorFactory] = {}
        algorithms = [self.algorithms] if isinstance(self.algorithms, str) else self.algorithms
        for algorithm in algorithms or ():
            maker = _find_estimator(algorithm)
            name = getattr(maker, "__name__", type(maker).__name__)
            if name in factories:
                name = f"{name} {len(factories) + 1}"
            factories[name] = partial(build_estimator, maker, seed=seed)
        return factories

    def _set_classes(self, y: np.ndarray, dataset: Dataset) -> None:
        """Set the attributes that only a classifier has."""

    def _outputs(self, X: Any) -> np.ndarray:
        """Return the outputs, with the baseline's output for a row that has no value at all."""
        check_is_fitted(self)
        outputs = self.model_.probabilities(self._as_frame(X))
        # "guess" is the baseline's output: the classes' shares, or the median label.
        return np.where(np.isnan(outputs), self.model_.record["guess"], outputs)

    def predictions(
        self, X: Any, coverage: float | None = None, precision: float | None = None
    ) -> pd.DataFrame:
        """Return the columns that `shiftbed predict --probabilities` prints.

        `coverage` asks for sets or intervals that hold the truth so often. `precision` gives a
        class only to rows that are confident enough to be correct so often.
        """
        check_is_fitted(self)
        frame = self.model_.predictions(self._as_frame(X), coverage, precision)
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else frame

    def check(self, X: Any, y: Any = None) -> ModelCard:
        """Return the card for any site's rows. Labels are only scored, and change no prediction."""
        check_is_fitted(self)
        return self.model_.check(self._as_frame(X), y)

    def save(self, path: str | os.PathLike[str], onnx: bool = False) -> None:
        """Write a model folder, for `shiftbed.load`, `shiftbed predict` and `shiftbed check`."""
        check_is_fitted(self)
        files = self.card_.files()
        if onnx:
            from sweeps.deploy.model.onnx_export import ONNX, as_onnx  # This loads torch.

            files[ONNX] = as_onnx(self.model_)
        self.model_.save(Path(path), files)


class ShiftClassifier(ClassifierMixin, _ShiftEstimator):
    """A blend of classifiers, weighted by how each did on sites that it had not seen.

    docs/deploying.md describes the parameters. After `fit`, `card_` says whether to use it.
    """

    _task = CLASSIFICATION

    def _set_classes(self, y: np.ndarray, dataset: Dataset) -> None:
        """Map the model's classes, which are sorted as text, to scikit-learn's `classes_`."""
        assert dataset.row_numbers is not None
        self.classes_, codes = np.unique(y, return_inverse=True)
        first_rows = np.unique(dataset.labels, return_index=True)[1]
        # `row_numbers` gives each of the data set's samples its row of X, counted from 1.
        self._class_positions = codes[dataset.row_numbers[first_rows] - 1]

    def predict_proba(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        probabilities = np.zeros((len(outputs), len(self.classes_)), np.float32)
        probabilities[:, self._class_positions] = outputs
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        indices = self.predict_proba(X).argmax(1)
        return self.classes_[indices]


class ShiftRegressor(RegressorMixin, _ShiftEstimator):
    """A blend of regressors, weighted by how each did on sites that it had not seen.

    `predictions` also gives each row's interval.
    """

    _task = REGRESSION

    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X)[:, 0]
