"""One pass over a domain, which gives both the accuracies and the feature snapshot."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
import torch

from benchmark.common.errors import DivergedError
from benchmark.data.dataset import Dataset
from benchmark.data.split import Split
from benchmark.inputs.samples import Samples
from benchmark.store.runs import Predictions, Snapshot

_Columns = TypeVar("_Columns", Snapshot, Predictions)


@dataclass(frozen=True)
class _Pass:
    features: np.ndarray
    logits: np.ndarray
    losses: np.ndarray
    hits: np.ndarray


@dataclass(frozen=True)
class DomainResult:
    figures: dict[str, float]
    snapshot: Snapshot
    predictions: Predictions


@dataclass(frozen=True)
class Evaluator:
    """No batch mixes domains or splits, so the target can't reach a source's figures."""

    model: Any
    dataset: Dataset
    samples: Samples
    splits: list[Split]
    batch_size: int
    augmented: Sequence[int] = ()  # domains

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self.model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.model.train()

    def _run(self, rows: np.ndarray) -> _Pass:
        features, logits = [], []
        is_augmented = self.dataset.domain_ids[rows[0]] in self.augmented
        random = np.random.default_rng(rows[:8]) if is_augmented else None
        with self._evaluating():
            for start in range(0, len(rows), self.batch_size):
                batch = self.samples.batch(rows[start : start + self.batch_size], random)
                batch_features, batch_logits = self.model.features_and_logits(batch)
                features.append(batch_features.half())
                logits.append(batch_logits)
        scores, labels = torch.cat(logits).cpu(), torch.from_numpy(self.dataset.labels[rows])
        losses = torch.nn.functional.cross_entropy(scores.double(), labels, reduction="none")
        hits = scores.argmax(1) == labels
        columns = (torch.cat(features).cpu(), scores.float(), losses, hits)
        return _Pass(*(column.numpy() for column in columns))

    def accuracy(self, *parts: np.ndarray) -> float:
        return float(np.concatenate([self._run(rows).hits for rows in parts]).mean())

    def validation_loss(self, domains: Sequence[int]) -> float:
        return fmean(self._run(self.splits[each].validation).losses.mean() for each in domains)

    def evaluate(self, domain: int, is_source: bool) -> DomainResult:
        split = self.splits[domain]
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
        figures = {
            "train_acc": train.hits.mean(),
            "train_loss": train.losses.mean(),
            "val_acc": validation.hits.mean(),
            "val_loss": validation.losses.mean(),
            "acc": (train.hits.sum() + validation.hits.sum()) / len(rows),
            "loss": losses.mean(),
        }
        about = {
            "labels": self.dataset.labels[rows[order]].astype(np.int32),
            "domains": np.full(len(rows), domain, dtype=np.int16),
            "is_validation": order >= len(split.train),
        }
        logits = np.concatenate([train.logits, validation.logits])[order]
        return DomainResult(
            {name: float(value) for name, value in figures.items()},
            Snapshot(features, **about),
            Predictions(logits, rows[order].astype(np.int32), **about),
        )


def joined(parts: Sequence[_Columns]) -> _Columns:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return type(parts[0])(*map(np.concatenate, columns))
