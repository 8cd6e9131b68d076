"""Estimators fitted in this process: on each fold, and then on all the labelled rows."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from lightgbm import LGBMModel
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

from algorithms.estimators import ProblemSize
from benchmark.common.errors import UserError, describe_error
from benchmark.common.label_types import LabelType
from benchmark.common.numeric_labels import LabelScale
from benchmark.data.dataset import Dataset
from benchmark.inputs.tables.encoding import (
    Encoding,
    encode,
    encoded_width,
    refit_within_site,
    subsample_for_fitting,
)
from benchmark.inputs.tables.rows import Rows
from sweeps.deploy.fitting.folds import Fold
from sweeps.deploy.fitting.weighting import site_weights

EstimatorFactory = Callable[[ProblemSize], Any]
ProgressCallback = Callable[[float], None]  # is told the share of a fit that is done
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class FeatureView:
    """Encodes rows for a blend's members. If `is_by_site`, each site is standardised by itself."""

    name: str
    encoding: Encoding
    is_by_site: bool = False

    def at(self, samples: Rows, rows: np.ndarray) -> Encoding:
        """Return the encoding for these rows, which are all from one site."""
        if not self.is_by_site:
            return self.encoding
        return refit_within_site(self.encoding, samples.vectors(subsample_for_fitting(rows)))

    def encode(self, samples: Rows, rows: np.ndarray, sites: np.ndarray) -> np.ndarray:
        found = np.empty((len(rows), encoded_width(self.encoding)), np.float32)
        for places in (np.flatnonzero(sites == site) for site in np.unique(sites)):
            encoding = self.at(samples, rows[places])
            for part in np.split(places, range(_ROWS_AT_ONCE, len(places), _ROWS_AT_ONCE)):
                found[part] = encode(encoding, samples.vectors(rows[part]))
        return found


@dataclass(eq=False)
class BlendMember:
    """Holds one estimator on one view of the rows, with its held-out outputs and its timings."""

    name: str
    make: EstimatorFactory
    view: FeatureView
    scale: LabelScale | None = None  # on which it fits a label that is a number
    outputs: Any = None  # for each row, of the fold that held it out
    seconds: list[float] = field(default_factory=list)  # of each fold that is done
    estimator: Any = None  # fitted to all the sites

    def effort(self, n_rows: int, n_outputs: int) -> float:
        """Return the number of rows that a fit looks at, over all its passes or trees."""
        problem = ProblemSize(n_rows, encoded_width(self.view.encoding), n_outputs)
        settings = self.make(problem).get_params()
        drawn = most if isinstance(most := settings.get("max_samples"), int) else n_rows
        return drawn * max(settings.get("n_estimators") or settings.get("max_iter") or 1, 1)


@contextmanager
def fitting_threads(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool that gives each fit one core, so that the number of cores changes no result."""

    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore", ConvergenceWarning)  # Stopping early is meant.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        pool = ThreadPoolExecutor(threads, "fitting")
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class TrainingSubset:
    """Fits estimators to some rows of a data set, with each site weighing about equally."""

    dataset: Dataset
    rows: np.ndarray
    is_balanced: bool = False

    @cached_property
    def scale(self) -> LabelScale | None:
        """The plain scale of a label that is a number, which serves where no other is given."""
        return self.dataset.label_type.fit_scale(self.dataset.y_true)

    def fit(
        self,
        name: str,
        make: EstimatorFactory,
        x: np.ndarray,
        places: np.ndarray | slice,
        report: ProgressCallback | None = None,
        scale: LabelScale | None = None,
    ) -> Any:
        """Return an estimator that is fitted to the rows of `x` at these `places`."""

        rows, count = self.rows[places], len(self.dataset.classes)
        y, sites = self.dataset.y_true[rows], self.dataset.domain_ids[rows]
        if scale := scale or self.scale:
            y = scale.transform(y)
        sizes = np.bincount(sites)[sites]
        weights = site_weights(sizes) / sizes
        if self.is_balanced:
            labels = self.dataset.labels[rows]
            weights /= np.bincount(labels, weights)[labels]
        constant = DummyClassifier if self.dataset.label_type.has_classes else DummyRegressor
        estimator = make(ProblemSize(len(y), x.shape[1], count)) if np.ptp(y) else constant()
        options: dict[str, Any] = {}
        if has_fit_parameter(estimator, "sample_weight"):
            options["sample_weight"] = weights / weights.mean()
        if report and isinstance(estimator, LGBMModel):
            options["callbacks"] = [lambda step: report((step.iteration + 1) / step.end_iteration)]
        try:
            return estimator.fit(x[places], y, **options)
        except Exception as error:  # An estimator can be any code.
            raise UserError(
                f"{name} can't be fitted to {len(y):,} {self.dataset.noun}s "
                f"({describe_error(error)}). "
                "Change its settings, or leave it out."
            ) from None

    def outputs(self, estimator: Any, x: np.ndarray, scale: LabelScale | None = None) -> np.ndarray:
        found = self.dataset.label_type.estimator_outputs(estimator, x)
        scale = scale or self.scale
        return scale.inverse_transform(found.astype(np.float64)) if scale else found

    def fit_and_predict_fold(
        self, member: BlendMember, x: np.ndarray, fold: Fold, report: ProgressCallback
    ) -> None:
        start, tested = time.monotonic(), np.concatenate(list(fold.tested.values()))
        estimator = self.fit(member.name, member.make, x, fold.train, report, member.scale)
        member.outputs[tested] = self.outputs(estimator, x[tested], member.scale)
        member.seconds.append(time.monotonic() - start)

    def empty_outputs(self) -> np.ndarray:
        """Return an array of NaN with a row of outputs for each of its rows."""
        kind = np.float64 if self.scale else np.float32
        return np.full((len(self.rows), len(self.dataset.classes)), np.nan, kind)


def weighted_mean(
    outputs: Sequence[np.ndarray], weights: np.ndarray, label_type: LabelType
) -> np.ndarray:
    """Return the members' weighted mean, as the saved model would give it."""
    weighted = [weight * each for each, weight in zip(outputs, weights, strict=True) if weight]
    return label_type.clip_outputs(np.sum(weighted, axis=0))
