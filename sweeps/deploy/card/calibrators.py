"""Calibration for each type of label: a temperature and sets of classes, or intervals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmark.common.errors import UserError
from benchmark.common.label_types import LabelType, softmax
from benchmark.common.numeric_labels import asinh_scale, natural_bounds
from selection.unlabelled import inverse_temperature
from sweeps.deploy.card.conformal import Pair, conformal_quantiles, fit_without_each_site

LEVELS = np.arange(50, 100) / 100  # of coverage and of precision
USUAL_LEVEL = 0.9
_GRID = np.arange(1, 200) / 200
_FEWEST_ANSWERED, _ROWS_IN_A_BAND, _MOST_BANDS = 20, 200, 8
_TEMPERATURE_OCTAVES = 8
Pairs = Sequence[Pair]
Columns = dict[str, Any]  # of a file of predictions


def _level_index(level: float, option: str) -> int:
    """Return the index of the least of the LEVELS that reaches this one."""
    if not LEVELS[0] <= level <= LEVELS[-1]:
        raise UserError(f"{option} is a share from {LEVELS[0]} to {LEVELS[-1]}, not {level:g}.")
    return int(np.searchsorted(LEVELS, level - 1e-9))


def _mean_and_range(shares: Sequence[float]) -> list[float]:
    return [round(float(f(shares)), 4) for f in (np.mean, np.min, np.max)] if shares else []


def _large_sites(sites: Pairs) -> Pairs:
    """Return the sites that have enough rows for a share to mean something, or else all."""
    return [site for site in sites if len(site[1]) >= _FEWEST_ANSWERED] or sites


def _concatenate(sites: Pairs) -> Pair:
    outputs, labels = zip(*sites, strict=True)
    return np.concatenate(outputs), np.concatenate(labels)


def _logarithms(probabilities: np.ndarray) -> np.ndarray:
    """Return them uncut, since an adapted model's temperature acts on its smallest ones too."""
    return np.log(np.maximum(probabilities, np.finfo(np.float64).tiny, dtype=np.float64))


def _describe_coverage(what: str, span: Sequence[float]) -> str:
    mean, least, most = span
    return (
        f"On the held-out data, {what} for {mean:.0%} of rows, from {least:.0%} to {most:.0%} "
        "by site. Under shift, that is no guarantee."
    )


def _bands(keys: np.ndarray) -> list[np.ndarray]:
    """Return the rows in groups of equal size, by rising key."""
    count = min(max(len(keys) // _ROWS_IN_A_BAND, 1), _MOST_BANDS)
    return np.array_split(np.argsort(keys, kind="stable"), count)


@dataclass(frozen=True)
class Calibrator(ABC):
    """Turns a model's outputs into calibrated answers, by what held-out sites showed."""

    label_type: LabelType  # of the classes, or of the number
    about: dict[str, Any]  # what `calibrated_on` found. Empty for a model that was not calibrated.

    @abstractmethod
    def guess_in_words(self, guess: np.ndarray) -> str: ...

    @abstractmethod
    def fit(self, held_out: Pairs, truth: np.ndarray, is_adapted: bool = False) -> "Calibrator":
        """Return a copy that is fitted to the held-out sites. `truth` is all the labels."""

    @abstractmethod
    def calibrate(self, outputs: np.ndarray) -> np.ndarray:
        """Return what the calibrated model gives in place of these outputs."""

    @property
    @abstractmethod
    def model_settings(self) -> dict[str, Any]:
        """The entries of a model's description that make it apply `calibrate` itself."""

    @abstractmethod
    def draw_labels(self, outputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return labels drawn at random from the distributions that calibrated outputs state."""

    @abstractmethod
    def columns(self, outputs: np.ndarray, every: bool, precision: float | None) -> Columns:
        """Return the columns of answers, and with `every` also each class's probability."""

    @abstractmethod
    def likely(self, outputs: np.ndarray, coverage: float | None) -> Columns:
        """Return the columns of a set or an interval that should hold this share of true labels."""

    @abstractmethod
    def describe_coverage(self, coverage: float | None, precision: float | None) -> list[str]:
        """Return sentences on how often the asked coverage and precision held at held-out sites.

        It refuses an option that this model can't honour.
        """

    def answers(
        self,
        outputs: np.ndarray,
        every: bool = True,
        coverage: float | None = None,
        precision: float | None = None,
    ) -> Columns:
        """Return all the columns of a file of predictions, but for its ids."""
        return self.columns(outputs, every, precision) | self.likely(outputs, coverage)

    def _check_calibrated(self, option: str) -> None:
        if not self.about:
            raise UserError(
                f"{option} needs figures from held-out sites, which this model lacks. Make it with "
                "this release's shiftbed deploy."
            )


class ClassCalibrator(Calibrator):
    """Calibrates probabilities by a temperature, and gives sets of likely classes."""

    def guess_in_words(self, guess: np.ndarray) -> str:
        return f"always answering '{self.label_type.names[int(np.argmax(guess))]}'"

    def fit(
        self, held_out: Pairs, truth: np.ndarray, is_adapted: bool = False
    ) -> "ClassCalibrator":
        outputs, labels = _concatenate(held_out)
        sharpness = inverse_temperature(_logarithms(outputs), labels, _TEMPERATURE_OCTAVES)
        own = ClassCalibrator(self.label_type, {"sharpness": sharpness})
        sites = [(own.calibrate(x), y) for x, y in held_out]
        whole, fit = (
            _Confidences(*_concatenate(sites)),
            partial(_thresholds, for_each_site=is_adapted),
        )
        trials = [
            (x, _Confidences(*site)) for x, site in fit_without_each_site(_large_sites(sites), fit)
        ]
        sets, sure = [], []
        for at, (for_set, for_answer) in enumerate(fit(sites)):
            sets.append(
                [for_set, *_mean_and_range([site.coverage(x[at][0]) for x, site in trials])]
            )
            shares = [site.precision(x[at][1]) for x, site in trials]
            # Where no other site's threshold leaves this one an answer, its own must serve.
            shares = [x for x in shares if math.isfinite(x)] or [whole.precision(for_answer)]
            answered = float((whole.top >= for_answer).mean())
            sure.append([for_answer, answered, *_mean_and_range(shares)] if answered else [])
        bands = [[whole.top[x].mean(), whole.is_right[x].mean()] for x in _bands(whole.top)]
        return ClassCalibrator(
            self.label_type, own.about | {"sets": sets, "sure": sure, "bands": bands}
        )

    @property
    def model_settings(self) -> dict[str, Any]:
        return {"sharpness": self.about["sharpness"]}

    def calibrate(self, outputs: np.ndarray) -> np.ndarray:
        found = softmax(self.about["sharpness"] * _logarithms(outputs))
        return np.where(np.isnan(outputs), np.nan, found)

    def draw_labels(self, outputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return (outputs.cumsum(1)[:, :-1] < random.random((len(outputs), 1))).sum(1)

    def columns(self, outputs: np.ndarray, every: bool, precision: float | None) -> Columns:
        top = outputs.max(1)
        least = 0 if precision is None else self.about["sure"][_level_index(precision, "")][0]
        answers = np.where(top >= least, outputs.argmax(1), len(self.label_type.names))
        each = {
            f"p_{name}": x
            for name, x in zip(self.label_type.names, outputs.T, strict=True)
            if every
        }
        return {"class": ([*self.label_type.names, ""], answers), "probability": top, **each}

    def members(self, outputs: np.ndarray, coverage: float) -> np.ndarray:
        """Return whether each [row, class] is in the row's set. The likeliest class always is."""
        least = self.about["sets"][_level_index(coverage, "")][0]
        return outputs >= np.minimum(least, outputs.max(1, keepdims=True))

    def likely(self, outputs: np.ndarray, coverage: float | None) -> Columns:
        if coverage is None:
            return {}
        members = self.members(outputs, coverage)
        packed = np.ascontiguousarray(np.packbits(members, axis=1))
        _, first, places = np.unique(packed.view(f"V{packed.shape[1]}"), True, True)
        sets = ["|".join(np.array(self.label_type.names)[members[row]]) for row in first]
        return {"likely": (sets, places.ravel())}

    def describe_coverage(self, coverage: float | None, precision: float | None) -> list[str]:
        said = []
        if coverage is not None:
            self._check_calibrated("--coverage")
            _, *span = self.about["sets"][_level_index(coverage, "--coverage")]
            said.append(_describe_coverage(f"sets for {coverage:.0%} held the true class", span))
        if precision is not None:
            self._check_calibrated("--precision")
            if not (sure := self.about["sure"][_level_index(precision, "--precision")]):
                reached = [x for x, each in zip(LEVELS, self.about["sure"], strict=True) if each]
                raise UserError(
                    f"On the held-out data, not even the surest answers were {precision:.0%} "
                    f"right. {f'Ask for {max(reached)} or less' if reached else 'Leave it out'}."
                )
            least, answered, *span = sure
            said.append(f"Rows under a probability of {least:.3f} get no class.")
            said.append(_describe_coverage(f"that left {answered:.0%} answered, and rightly", span))
        return said


class _Confidences:
    """Holds how sure a model was of each row, and whether it was right."""

    def __init__(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        self.top, self.is_right = probabilities.max(1), probabilities.argmax(1) == labels
        # The likeliest class is in every set.
        self.of_truth = np.where(self.is_right, 1, probabilities[np.arange(len(labels)), labels])

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(-self.top, kind="stable")

    def coverage(self, threshold: float) -> float:
        return float((self.of_truth >= threshold).mean())

    def precision(self, threshold: float) -> float:
        answered = self.is_right[self.top >= threshold]
        return float(answered.mean()) if len(answered) else math.nan

    def least_confidence(self, level: float) -> float:
        """Return the least confidence above which answers have this precision, or infinity."""
        order = self._order
        counts, top = np.arange(1, len(order) + 1), self.top[order]
        is_last_of_its_kind = np.append(np.diff(top) < 0, True)
        is_reached = (self.is_right[order].cumsum() >= level * counts) & is_last_of_its_kind
        if not len(reached := np.flatnonzero(is_reached & (counts >= _FEWEST_ANSWERED))):
            return math.inf
        return 0.0 if reached[-1] + 1 == len(order) else float(top[reached[-1]])


def _thresholds(sites: Pairs, for_each_site: bool) -> list[tuple[float, float]]:
    """Return, for each level, the probability that a class needs to join a set, and to be answered.

    Adapting succeeds or fails for a site as a whole, so then the sets must cover each site.
    """
    whole = _Confidences(*_concatenate(sites))
    parts = [_Confidences(*site) for site in _large_sites(sites)] if for_each_site else [whole]
    for_sets = np.min([conformal_quantiles(part.of_truth, 1 - LEVELS) for part in parts], axis=0)
    return list(zip(for_sets.clip(0).tolist(), map(whole.least_confidence, LEVELS), strict=True))


class NumberCalibrator(Calibrator):
    """Gives intervals from the quantiles of held-out errors.

    Errors often grow with the value, so the quantiles are taken in bands of predictions. For a
    skewed label they are errors of its logarithm.
    """

    def guess_in_words(self, guess: np.ndarray) -> str:
        return f"always answering the median ({guess[0]:.4g})"

    def fit(
        self, held_out: Pairs, truth: np.ndarray, is_adapted: bool = False
    ) -> "NumberCalibrator":
        scale = {"bounds": natural_bounds(truth), "logarithmic_from": asinh_scale(truth)}
        own = NumberCalibrator(self.label_type, scale)
        trials = list(fit_without_each_site(_large_sites(held_out), own._with_errors))

        def coverage(level: float, fitted: NumberCalibrator, site: Pair) -> float:
            low, high = fitted._interval(own.calibrate(site[0])[:, 0], level)
            return ((low <= site[1]) & (site[1] <= high)).mean()

        held = [_mean_and_range([coverage(level, *trial) for trial in trials]) for level in LEVELS]
        return NumberCalibrator(self.label_type, own._with_errors(held_out).about | {"held": held})

    def _with_errors(self, sites: Pairs) -> "NumberCalibrator":
        """Return a copy that has the quantiles of these sites' errors."""
        outputs, truth = _concatenate(sites)
        values = self.calibrate(outputs)[:, 0]
        errors, bands = self._transform(truth) - self._transform(values), _bands(values)
        quantiles = [
            conformal_quantiles(errors[rows], _GRID).clip(errors[rows].min(), errors[rows].max())
            for rows in bands
        ]
        fewest = min(map(len, bands))
        about = {
            "centres": [float(values[rows].mean()) for rows in bands],
            "errors": [each.tolist() for each in quantiles],
            # This is the chance that a new error lies between the least and the greatest.
            "most_coverage": (fewest - 1) / (fewest + 1),
        }
        return NumberCalibrator(self.label_type, self.about | about)

    @property
    def _bounds(self) -> Sequence[float]:
        # A model of format 3 knows only whether its label can be negative.
        return self.about.get("bounds") or [-math.inf if self.about["is_signed"] else 0, math.inf]

    @property
    def model_settings(self) -> dict[str, Any]:
        return {"bounds": self._bounds}

    def calibrate(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.clip(self._bounds[0], self._bounds[1])

    def _transform(self, values: np.ndarray) -> np.ndarray:
        start = self.about.get("logarithmic_from")
        return np.arcsinh(values / start) if start else values

    def _add_errors(self, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return the labels that predictions with these errors stand for, within the bounds."""
        start, (lower, upper) = self.about.get("logarithmic_from"), self._bounds
        found = self._transform(values) + errors
        found = start * np.sinh(found) if start else found
        return found.clip(np.minimum(values, lower), np.maximum(values, upper))

    def quantile(self, values: np.ndarray, share: float) -> np.ndarray:
        """Return this quantile of the label, for each predicted value."""
        errors = [np.interp(share, _GRID, each) for each in self.about["errors"]]
        return self._add_errors(values, np.interp(values, self.about["centres"], errors))

    def _interval(self, values: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        low, high = (self.quantile(values, share) for share in ((1 - level) / 2, (1 + level) / 2))
        return np.minimum(low, values), np.maximum(high, values)

    def _has_interval(self, level: float) -> bool:
        return bool(self.about) and level <= self.about.get("most_coverage", 1)

    def draw_labels(self, outputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        bands = np.abs(outputs - self.about["centres"]).argmin(1)
        errors = np.array(self.about["errors"])[bands, random.integers(len(_GRID), size=len(bands))]
        return self._add_errors(outputs[:, 0], errors)

    def columns(self, outputs: np.ndarray, every: bool, precision: float | None) -> Columns:
        return {"value": outputs[:, 0]}

    def likely(self, outputs: np.ndarray, coverage: float | None) -> Columns:
        values, level = outputs[:, 0], coverage or USUAL_LEVEL
        if not self._has_interval(level):
            return dict.fromkeys(("low", "high"), np.full(len(values), np.nan))
        return dict(zip(("low", "high"), self._interval(values, level), strict=True))

    def describe_coverage(self, coverage: float | None, precision: float | None) -> list[str]:
        if precision is not None:
            raise UserError("--precision is for classes, and this model predicts a number.")
        if coverage is None:
            return []
        self._check_calibrated("--coverage")
        span = self.about["held"][_level_index(coverage, "--coverage")]
        if not self._has_interval(coverage):
            return [
                f"The labelled rows are too few for intervals of {coverage:.0%}, so none is given."
            ]
        return [_describe_coverage(f"intervals for {coverage:.0%} held the true value", span)]


def calibrator_for(label_type: LabelType, about: dict[str, Any] | None = None) -> Calibrator:
    calibrator_class = ClassCalibrator if label_type.has_classes else NumberCalibrator
    return calibrator_class(label_type, about or {})
