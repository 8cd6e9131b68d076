"""Choosing which of two frozen backbones gets the sweep, on a sample of the labelled sites."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from algorithms.estimators import ESTIMATORS
from benchmark.common.console import say
from benchmark.common.files import inherit_privacy, user_path
from benchmark.common.machine import release_freed_memory
from benchmark.data.dataset import Dataset
from benchmark.inputs.embedding_cache import embed_rows_early
from selection.metrics import Metric, find_metric
from selection.report.conclusion import score_text
from sweeps.deploy.fitting.folds import make_folds
from sweeps.deploy.fitting.members import TrainingSubset, fitting_threads
from sweeps.planning import Sweep

_LEAST_IMAGES, _IMAGES_PER_CLASS = 192, 8
_ENLARGEMENT = 4
_RESAMPLES = 200


@dataclass(frozen=True)
class BackboneComparison:
    """Holds the scores of two backbones on one sample."""

    n_images: int
    scores: tuple[float, float]
    lead: float  # of the second
    error: float  # the lead's standard error

    @property
    def is_close(self) -> bool:
        return abs(self.lead) < self.error

    @property
    def second_wins(self) -> bool:
        return self.lead > self.error


def choose_backbone(favourite: Sweep, challenger: Sweep) -> tuple[Sweep, str]:
    """Return the better backbone's sweep, and a sentence on how it was chosen.

    The favourite wins unless it is clearly behind.
    """
    dataset, config, sweeps = favourite.dataset, favourite.config, (favourite, challenger)
    metric = find_metric(config.metric, dataset.subgroups, dataset.label_type)
    order = _stratified_order(
        dataset, favourite.context.protocol.source_indices(dataset.short_names, ())
    )
    size = max(_LEAST_IMAGES, _IMAGES_PER_CLASS * len(dataset.classes))
    names = [each.study.backbone for each in sweeps]
    for count in sorted({min(x, len(order)) for x in (size, _ENLARGEMENT * size)}):
        say(f"Comparing {' and '.join(names)} on {count:,} images.")
        rows = np.sort(order[:count])
        comparison = _compare_on_sample(
            dataset, rows, metric, *(_embed(each, rows) for each in sweeps)
        )
        if not comparison.is_close:
            break
    torch.cuda.empty_cache()
    release_freed_memory()
    return sweeps[comparison.second_wins], _describe_comparison(comparison, names, metric)


def _stratified_order(dataset: Dataset, sites: list[int]) -> np.ndarray:
    """Return these sites' rows at random, with one of each site and class before any second."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(dataset.domain_ids, sites)))
    turns = pd.Series(rows).groupby([dataset.domain_ids[rows], dataset.labels[rows]]).cumcount()
    return rows[np.argsort(turns.to_numpy(), kind="stable")]


def _embed(sweep: Sweep, rows: np.ndarray) -> np.ndarray:
    context, dataset = sweep.context, sweep.dataset
    how = (context.protocol, context.request.cache_dir, context.execution.device)
    with inherit_privacy(user_path(sweep.config.dataset), *map(user_path, dataset.paths[:1])):
        return embed_rows_early(dataset, *how, rows)


def _compare_on_sample(
    dataset: Dataset, rows: np.ndarray, metric: Metric, *embeddings: np.ndarray
) -> BackboneComparison:
    """Score a linear probe of each backbone at held-out sites, and bootstrap the gap."""
    subset, folds = TrainingSubset(dataset, rows), make_folds(dataset, rows)
    tested = [np.concatenate(list(fold.tested.values())) for fold in folds]
    outputs = [subset.empty_outputs() for _ in embeddings]
    with fitting_threads(1):
        for found, x in zip(outputs, embeddings, strict=True):
            for fold, own in zip(folds, tested, strict=True):
                linear = subset.fit("linear", ESTIMATORS["linear"], x, fold.train)
                found[own] = subset.outputs(linear, x[own])

    def scores(places: np.ndarray) -> tuple[float, float]:
        groups = {column: codes[rows[places]] for column, codes in dataset.subgroups.items()}
        first, second = (
            metric.of(x[places], dataset.y_true[rows[places]], groups) for x in outputs
        )
        return first, second

    places = np.concatenate(tested)
    resamples = np.random.default_rng(0).choice(places, (_RESAMPLES, len(places)))
    leads = metric.sign * np.diff([scores(each) for each in (places, *resamples)])[:, 0]
    defined = leads[1:][np.isfinite(leads[1:])]
    error = defined.std() if len(defined) else np.nan
    return BackboneComparison(len(rows), scores(places), float(leads[0]), float(error))


def _describe_comparison(comparison: BackboneComparison, names: list[str], metric: Metric) -> str:
    first, second = (score_text(metric.scale * each, metric) for each in comparison.scores)
    is_clear = abs(comparison.lead) > comparison.error
    return (
        f"The backbone was chosen on {comparison.n_images:,} labelled images, "
        "by a linear model's "
        f"held-out {metric.in_a_sentence}: {first} with {names[0]}, and {second} with {names[1]}."
    ) + " That is too close to call, so the first was kept." * (not is_clear)
