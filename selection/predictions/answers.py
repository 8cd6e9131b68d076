"""Probabilities on some samples, one model's or an ensemble's, and their metrics by split."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmark.store.runs import Predictions
from selection.metrics import Groups, Metric


@dataclass(frozen=True)
class Answers:
    probabilities: np.ndarray
    samples: Predictions  # what is known of them; its logits are not read
    groups: Groups  # of the whole data set

    def score(self, metric: Metric, rows: np.ndarray | slice = slice(None)) -> float:
        ids = self.samples.ids[rows]
        groups = {column: codes[ids] for column, codes in self.groups.items()}
        return metric.of(self.probabilities[rows], self.samples.labels[rows], groups)

    def by_domain(self, metric: Metric) -> dict[int, float]:
        domains = self.samples.domains
        return {int(each): self.score(metric, domains == each) for each in np.unique(domains)}

    def on_split(self, metric: Metric, split: str) -> float:
        """`split` is whole, train or val."""
        held = self.samples.is_validation
        return self.score(metric, {"whole": slice(None), "train": ~held, "val": held}[split])  # type: ignore[arg-type]

    def unpredicted(self, classes: Sequence[str]) -> str:
        """The classes that are there and are never the answer, as JSON."""
        missed = np.setdiff1d(self.samples.labels, self.probabilities.argmax(1))
        return json.dumps([classes[each] for each in missed])


def known_mean(values: Sequence[float]) -> float:
    """Over those that are defined, so that one odd source doesn't cost a candidate its figure."""
    known = [value for value in values if math.isfinite(value)]
    return math.fsum(known) / len(known) if known else math.nan
