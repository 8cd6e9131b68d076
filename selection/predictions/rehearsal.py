"""Adapting, tried first on labelled sites that are resampled to look like the new one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from benchmark.common.errors import UserError
from selection.metrics import ACCURACY, METRICS, Metric
from selection.predictions.ensembles import Weighted, mixed
from selection.predictions.reading import adapted_to
from selection.statistics import known_mean

_MOST_MEMBERS, _MOST_SAMPLES, _DRAWS = 5, 2000, 5
# A source has no shift for adapting to mend, so a small loss there says nothing.
_SLACK_ON_SOURCES = 0.01
# Some members' features and logits of the same samples, and the samples' labels.
_Site = tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]


def why_harmful(
    counts: np.ndarray, stand_ins: Sequence[Weighted], members: Weighted, metric: Metric
) -> str:
    """Empty unless adapting does harm at these counts of predicted classes.

    Without held-out sites, the sources' validation samples stand in.
    """
    sites, slack = [site for each in stand_ins for site in _sites(each, is_held_out=True)], 0.0
    if not sites:
        sites, slack = list(_sites(members, is_held_out=False)), _SLACK_ON_SOURCES
    random, counts = np.random.default_rng(0), counts * min(1, _MOST_SAMPLES / counts.sum())
    drawn = [_resampled(site, counts, random) for site in sites for _ in range(_DRAWS)]
    answers = [(_answers(views), labels) for views, labels in drawn if len(labels)]
    # The metric may be undefined there, as with one class, or need columns that they lack.
    for each in (METRICS.get(metric.name, METRICS[ACCURACY]), METRICS[ACCURACY]):
        gains = (each.of(after, y, {}) - each.of(before, y, {}) for (before, after), y in answers)
        if np.isfinite(gain := each.sign * known_mean(gains)):
            return (
                ""
                if gain >= -slack
                else (
                    f"predicted classes come in shares at which adapting lowered the "
                    f"{each.in_a_sentence} of labelled sites"
                )
            )
    return ""


def _sites(members: Weighted, is_held_out: bool) -> Iterator[_Site]:
    """None where snapshots are gone, or the members have no features."""
    with suppress(UserError, FileNotFoundError):
        views, first = [], None
        for member in islice(members, _MOST_MEMBERS):
            candidate = member.folder.read_candidate(member.name)
            snapshot = candidate.target if is_held_out else candidate.sources
            answers = member.read("target" if is_held_out else "validation")
            if snapshot and snapshot.features.size:
                first = first or answers
                features = snapshot.features[slice(None) if is_held_out else snapshot.is_validation]
                if np.array_equal(answers.ids, first.ids):  # Seeds differ in their splits.
                    views.append((features, answers.logits))
        for domain in np.unique(first.domains) if first else ():
            assert first
            own = first.domains == domain
            yield [(x[own], logits[own]) for x, logits in views], first.labels[own]


def _resampled(site: _Site, counts: np.ndarray, random: np.random.Generator) -> _Site:
    views, labels = site
    by_class = (
        random.choice(np.flatnonzero(labels == label), round(counts[label]))
        for label in np.unique(labels)
    )
    rows = np.concatenate(list(by_class))
    return [(features[rows], logits[rows]) for features, logits in views], labels[rows]


def _answers(views: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Before and after adapting."""
    equal = [1.0] * len(views)
    return mixed((x for _, x in views), equal), mixed((adapted_to(*x) for x in views), equal)
