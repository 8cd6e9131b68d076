"""Calibrating a classifier: a temperature, prediction sets, and thresholds for abstaining.

A row's *prediction set* holds its likely classes, and *coverage* is the share of sets that hold the
true one. *Precision* is the accuracy on the rows that get a class, when the least confident get
none. `LEVELS` are the values of each that a user may ask for: 0.50, 0.51, ..., 0.99.

`Columns` are columns of a file of predictions, by name. A column of text is a pair: its distinct
texts, and each row's index among them.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from benchmark.common.errors import UserError
from benchmark.common.label_types import softmax
from selection.metrics import Metric
from selection.unlabelled import inverse_temperature
from sweeps.deploy.calibrators.base import (
    LEVELS,
    Calibrator,
    Columns,
    describe_share_by_site,
    mean_and_range,
)
from sweeps.deploy.calibrators.conformal import (
    MIN_ROWS_FOR_A_SHARE,
    SiteOutputs,
    concatenate_sites,
    conformal_quantiles,
    equal_size_bins,
    fit_without_each_site,
    large_sites,
)

# The inverse temperature lies between 2^-8 and 2^8.
_TEMPERATURE_OCTAVES = 8


class ClassCalibrator(Calibrator):
    """Calibrates probabilities by a temperature, and gives prediction sets.

    model.json stores its parameters under these keys:

    - "sharpness" is the inverse temperature.
    - "sets" has, for each level of coverage, the probability that a class needs to join a set, and
      then the mean, lowest and highest coverage at the held-out sites.
    - "sure" has, for each level of precision, the confidence that a row needs to get a class, the
      share of rows that get one, and then the mean, lowest and highest precision. An entry is
      empty if its level was never reached.
    - "bands" has the mean confidence and the accuracy in each bin of a reliability diagram.
    """

    # This is what adapting takes for granted, in the words of the card.
    adaptation_assumption = "the site has all the classes, in about the usual shares"

    def fit(
        self, sites: Sequence[SiteOutputs], training_labels: np.ndarray, is_adapted: bool = False
    ) -> "ClassCalibrator":
        """Return a calibrator that is fitted to the outputs and labels of the held-out sites."""
        outputs, labels = concatenate_sites(sites)
        sharpness = inverse_temperature(_logarithms(outputs), labels, _TEMPERATURE_OCTAVES)
        temperature_only = ClassCalibrator(self.label_type, {"sharpness": sharpness})
        sites = [
            SiteOutputs(temperature_only.calibrate(outputs), labels) for outputs, labels in sites
        ]
        pooled = _Confidences(concatenate_sites(sites))
        fit_thresholds = partial(_fit_thresholds, cover_each_site=is_adapted)
        cross_validated = [
            (thresholds, _Confidences(site))
            for thresholds, site in fit_without_each_site(large_sites(sites), fit_thresholds)
        ]

        coverage_entries = []
        precision_entries = []
        for level, final_thresholds in enumerate(fit_thresholds(sites)):
            coverages = [
                site.coverage(thresholds[level].for_set) for thresholds, site in cross_validated
            ]
            coverage_entries.append([final_thresholds.for_set, *mean_and_range(coverages)])
            precisions = [
                site.precision(thresholds[level].for_class) for thresholds, site in cross_validated
            ]
            precision_entries.append(
                _precision_entry(pooled, final_thresholds.for_class, precisions)
            )
        bins = [
            [pooled.confidence[rows].mean(), pooled.is_correct[rows].mean()]
            for rows in equal_size_bins(pooled.confidence)
        ]
        parameters = {"sets": coverage_entries, "sure": precision_entries, "bands": bins}
        return ClassCalibrator(self.label_type, temperature_only.parameters | parameters)

    @property
    def model_settings(self) -> dict[str, Any]:
        """The entries that the model's description needs, to apply the temperature itself."""
        return {"sharpness": self.parameters["sharpness"]}

    def calibrate(self, outputs: np.ndarray) -> np.ndarray:
        probabilities = softmax(self.parameters["sharpness"] * _logarithms(outputs))
        return np.where(np.isnan(outputs), np.nan, probabilities)

    def draw_labels(self, outputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return a class for each row, drawn with that row's probabilities."""
        return (outputs.cumsum(1)[:, :-1] < random.random((len(outputs), 1))).sum(1)

    def point_columns(
        self, outputs: np.ndarray, all_probabilities: bool, precision: float | None
    ) -> Columns:
        """Return the columns of each row's top class and its probability, and optionally of all."""
        names = self.label_type.names
        confidence = outputs.max(1)
        threshold = 0.0
        if precision is not None:
            threshold = self._stored_for_level("sure", precision, "--precision")[0]
        indices = np.where(confidence >= threshold, outputs.argmax(1), len(names))
        columns: Columns = {"class": ([*names, ""], indices), "probability": confidence}
        if all_probabilities:
            for name, probabilities in zip(names, outputs.T, strict=True):
                columns[f"p_{name}"] = probabilities
        return columns

    def prediction_sets(self, outputs: np.ndarray, coverage: float) -> np.ndarray:
        """Return whether each [row, class] is in the row's set. The top class always is."""
        threshold = self._stored_for_level("sets", coverage, "--coverage")[0]
        return outputs >= np.minimum(threshold, outputs.max(1, keepdims=True))

    def coverage_columns(self, outputs: np.ndarray, coverage: float | None) -> Columns:
        """Return the column "likely", which has each row's prediction set as A|B."""
        if coverage is None:
            return {}
        in_set = self.prediction_sets(outputs, coverage)
        # Each row is packed into bytes, so that each distinct set is spelt out only once.
        packed = np.ascontiguousarray(np.packbits(in_set, axis=1))
        keys = packed.view(f"V{packed.shape[1]}")
        _, first_rows, indices = np.unique(keys, return_index=True, return_inverse=True)
        names = np.array(self.label_type.names)
        texts = ["|".join(names[in_set[row]]) for row in first_rows]
        return {"likely": (texts, indices.ravel())}

    def describe_coverage(self, coverage: float | None, precision: float | None) -> list[str]:
        """Return sentences on how well the requested levels held at the held-out sites."""
        sentences = []
        if coverage is not None:
            _, *shares = self._stored_for_level("sets", coverage, "--coverage")
            claim = f"sets for {coverage:.0%} held the true class"
            sentences.append(describe_share_by_site(claim, shares))
        if precision is not None:
            sentences += self._describe_precision(precision)
        return sentences

    def _describe_precision(self, precision: float) -> list[str]:
        entry = self._stored_for_level("sure", precision, "--precision")
        if not entry:
            entries = zip(LEVELS, self.parameters["sure"], strict=True)
            reachable = [level for level, other_entry in entries if other_entry]
            remedy = f"Ask for {max(reachable)} or less." if reachable else "Leave it out."
            raise UserError(
                "On the held-out data, not even the most confident predictions were "
                f"{precision:.0%} correct. {remedy}"
            )
        threshold, share_with_class, *shares = entry
        claim = f"{share_with_class:.0%} of rows got a class, and it was correct"
        return [
            f"Rows under a probability of {threshold:.3f} get no class.",
            describe_share_by_site(claim, shares),
        ]

    def describe_baseline(self, baseline_output: np.ndarray) -> str:
        return f"always predicting '{self.label_type.format_prediction(baseline_output)}'"

    def describe_metric(self, metric: Metric) -> str:
        return metric.name_in_prose

    def score_limits(self, metric: Metric) -> tuple[float, float]:
        return (0, 1) if metric.is_fraction else (-math.inf, math.inf)

    def top_class_share(self, outputs: np.ndarray) -> float:
        return float(np.bincount(outputs.argmax(1)).max() / len(outputs))


def _logarithms(probabilities: np.ndarray) -> np.ndarray:
    """Return unclipped logarithms, since an adapted model's temperature acts on tiny values too."""
    return np.log(np.maximum(probabilities, np.finfo(np.float64).tiny, dtype=np.float64))


class _Confidences:
    """How confident a model was of each row, and whether it was correct."""

    def __init__(self, site: SiteOutputs) -> None:
        probabilities, labels = site
        self.confidence = probabilities.max(1)
        self.is_correct = probabilities.argmax(1) == labels
        # The top class is in every set, so its probability counts as 1.
        of_true_class = probabilities[np.arange(len(labels)), labels]
        self.true_class_probability = np.where(self.is_correct, 1, of_true_class)

    @cached_property
    def _most_confident_first(self) -> np.ndarray:
        return np.argsort(-self.confidence, kind="stable")

    def coverage(self, threshold: float) -> float:
        return float((self.true_class_probability >= threshold).mean())

    def precision(self, threshold: float) -> float:
        is_correct = self.is_correct[self.confidence >= threshold]
        return float(is_correct.mean()) if len(is_correct) else math.nan

    def threshold_for_precision(self, level: float) -> float:
        """Return the lowest confidence above which predictions have this precision, or infinity."""
        order = self._most_confident_first
        confidence = self.confidence[order]
        counts = np.arange(1, len(order) + 1)
        is_precise = self.is_correct[order].cumsum() >= level * counts
        is_last_of_tie = np.append(np.diff(confidence) < 0, True)
        cuts = np.flatnonzero(is_precise & is_last_of_tie & (counts >= MIN_ROWS_FOR_A_SHARE))
        if not len(cuts):
            return math.inf
        keeps_every_row = cuts[-1] + 1 == len(order)
        return 0.0 if keeps_every_row else float(confidence[cuts[-1]])


class _Thresholds(NamedTuple):
    for_set: float  # the probability that a class needs to join a prediction set
    for_class: float  # the confidence that a row needs to get a class


def _fit_thresholds(sites: Sequence[SiteOutputs], cover_each_site: bool) -> list[_Thresholds]:
    """Return the thresholds for each of the `LEVELS`.

    Adapting succeeds or fails for a site as a whole, so an adapted model must `cover_each_site`.
    """
    pooled = _Confidences(concatenate_sites(sites))
    parts = [_Confidences(site) for site in large_sites(sites)] if cover_each_site else [pooled]
    quantiles = [conformal_quantiles(part.true_class_probability, 1 - LEVELS) for part in parts]
    for_sets = np.min(quantiles, axis=0).clip(0).tolist()
    return [
        _Thresholds(for_set, pooled.threshold_for_precision(level))
        for for_set, level in zip(for_sets, LEVELS, strict=True)
    ]


def _precision_entry(
    pooled: _Confidences, threshold: float, site_precisions: list[float]
) -> list[float]:
    """Return what is stored for one level of precision."""
    share_with_class = float((pooled.confidence >= threshold).mean())
    if not share_with_class:
        return []
    # If the other sites' thresholds left no site any prediction, the pooled figure has to serve.
    defined = [precision for precision in site_precisions if math.isfinite(precision)]
    return [threshold, share_with_class, *mean_and_range(defined or [pooled.precision(threshold)])]
