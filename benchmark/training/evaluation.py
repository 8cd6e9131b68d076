"""Evaluate a domain in one pass, which gives both the accuracies and the feature snapshot."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from benchmark.common.errors import DivergedError
from benchmark.data.dataset import Dataset
from benchmark.data.split import Split
from benchmark.inputs.samples import Samples
from benchmark.store.runs import Predictions, Snapshot

_Columns = TypeVar("_Columns", Snapshot, Predictions)
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class _ForwardResults:
    """The per-sample results of a forward pass over some rows."""

    features: np.ndarray
    logits: np.ndarray
    losses: np.ndarray
    hits: np.ndarray  # For regression: 1 minus the absolute error, in standard deviations.


@dataclass(frozen=True)
class DomainResult:
    """One domain's metrics, feature snapshot and predictions."""

    figures: dict[str, float]
    snapshot: Snapshot
    predictions: Predictions  # For a source, only its validation samples.


@dataclass(frozen=True)
class Evaluator:
    """A model with the data to evaluate it on.

    No batch mixes domains or splits, so the target can't affect a source's metrics.
    """

    model: Any
    dataset: Dataset
    samples: Samples
    splits: list[Split]
    cells: np.ndarray  # each sample's class, or the bin of its number
    unit: Sequence[float]  # a numeric label's mean and standard deviation; empty for classes
    batch_size: int
    augmented: Sequence[int] = ()  # the domains that are augmented in evaluation
    max_cell_size: int | None = None

    @contextmanager
    def _evaluation_mode(self) -> Iterator[None]:
        self.model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.model.train()

    def _run(self, rows: np.ndarray) -> _ForwardResults:
        parts = []
        is_augmented = self.dataset.domain_ids[rows[0]] in self.augmented
        random = np.random.default_rng(rows[:8]) if is_augmented else None
        with self._evaluation_mode():
            for start in range(0, len(rows), self.batch_size):
                batch = self.samples.batch(rows[start : start + self.batch_size], random)
                features, logits = self.model.features_and_logits(batch)
                parts.append((features.half(), logits.float()))
        features, logits = (torch.cat(column).cpu() for column in zip(*parts, strict=True))
        if self.unit:
            values = self.unit[0] + self.unit[1] * logits.double().numpy()
            errors = (values[:, 0] - self.dataset.truth[rows]) / self.unit[1]
            return _ForwardResults(features.numpy(), values, errors**2, 1 - np.abs(errors))
        y = torch.from_numpy(self.dataset.labels[rows])
        # In pieces, since float64 doubles what may be the run's largest array.
        pieces = zip(logits.split(_ROWS_AT_ONCE), y.split(_ROWS_AT_ONCE), strict=True)
        losses = torch.cat([cross_entropy(x.double(), y, reduction="none") for x, y in pieces])
        return _ForwardResults(
            *(x.numpy() for x in (features, logits, losses, logits.argmax(1) == y))
        )

    def accuracy(self, *parts: np.ndarray) -> float:
        return float(np.concatenate([self._run(rows).hits for rows in parts]).mean())

    def validation_loss(self, domains: Sequence[int]) -> float:
        return fmean(self._run(self.splits[each].validation).losses.mean() for each in domains)

    def _first_of_each_class(self, rows: np.ndarray) -> np.ndarray:
        """Keep at most `max_cell_size` rows per class: a random sample, as rows are shuffled."""
        labels = self.cells[rows]
        cells = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        return rows[np.sort(np.concatenate([cell[: self.max_cell_size] for cell in cells]))]

    def evaluate(self, domain: int, is_source: bool) -> DomainResult:
        """Evaluate one domain. Non-finite results on a source raise DivergedError."""
        split = self.splits[domain]
        if is_source and self.max_cell_size:
            split = Split(self._first_of_each_class(split.train), split.validation)
        train, validation = self._run(split.train), self._run(split.validation)
        rows = np.concatenate([split.train, split.validation])
        order = np.argsort(rows)
        features = np.concatenate([train.features, validation.features])[order]
        losses = np.concatenate([train.losses, validation.losses])
        # Only the sources decide whether a run counts.
        if is_source and not (
            torch.from_numpy(features).isfinite().all() and np.isfinite(losses).all()
        ):
            raise DivergedError("its features or logits are NaN, or too large for fp16")
        metrics = {
            "train_acc": train.hits.mean(),
            "train_loss": train.losses.mean(),
            "val_acc": validation.hits.mean(),
            "val_loss": validation.losses.mean(),
            "acc": (train.hits.sum() + validation.hits.sum()) / len(rows),
            "loss": losses.mean(),
        }
        columns = {
            "labels": self.cells[rows[order]].astype(np.int32),
            "domains": np.full(len(rows), domain, dtype=np.int16),
            "is_validation": order >= len(split.train),
        }
        logits = np.concatenate([train.logits, validation.logits])[order]
        truth = {"labels": self.dataset.truth[rows[order]]} if self.unit else {}
        predictions = Predictions(logits, rows[order].astype(np.int32), **columns | truth)
        return DomainResult(
            {name: float(value) for name, value in metrics.items()},
            Snapshot(features, **columns),
            predictions.where(predictions.is_validation) if is_source else predictions,
        )


def concatenate_fields(parts: Sequence[_Columns]) -> _Columns:
    """Concatenate snapshots, or predictions, field by field."""
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return type(parts[0])(*map(np.concatenate, columns))
