"""What depends on the kind of label: the trivial answer, calibration, and sets or intervals."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from benchmark.common.errors import UserError
from benchmark.common.labels import binned, is_number
from selection.metrics import softmax
from selection.unlabelled import inverse_temperature, log_of

LEVELS = np.arange(50, 100) / 100  # of coverage and of precision
USUAL_LEVEL = 0.9
_GRID = np.arange(1, 200) / 200
_FEWEST_ANSWERED, _ROWS_IN_A_BAND, _MOST_BANDS = 20, 200, 8
Pairs = Sequence[tuple[np.ndarray, np.ndarray]]  # each held-out site's outputs and labels
Columns = dict[str, Any]  # of a file of predictions


def _place_of(level: float, option: str) -> int:
    if not LEVELS[0] <= level <= LEVELS[-1]:
        raise UserError(f"{option} is a share from {LEVELS[0]} to {LEVELS[-1]}, not {level:g}.")
    return int(np.searchsorted(LEVELS, level - 1e-9))


def _span(shares: Sequence[float]) -> list[float]:
    return [round(float(f(shares)), 4) for f in (np.mean, np.min, np.max)] if shares else []


def _held(what: str, span: Sequence[float]) -> str:
    mean, least, most = span
    return (
        f"On the held-out data, {what} for {mean:.0%} of rows, from {least:.0%} to {most:.0%} "
        "by site. Under shift, that is no guarantee."
    )


def _bands(keys: np.ndarray) -> list[np.ndarray]:
    """Rows in groups of one size, by rising key."""
    count = min(max(len(keys) // _ROWS_IN_A_BAND, 1), _MOST_BANDS)
    return np.array_split(np.argsort(keys, kind="stable"), count)


@dataclass(frozen=True)
class LabelKind(ABC):
    names: Sequence[str]  # of the classes, or of the number
    about: dict[str, Any]  # what `calibrated_on` found. Empty for a model that was not calibrated.

    @abstractmethod
    def guess(self, truth: np.ndarray) -> np.ndarray:
        """One row of outputs, which reads no input."""

    @abstractmethod
    def guess_in_words(self, guess: np.ndarray) -> str: ...

    @abstractmethod
    def classes_of(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Each row's answer as a class. `truth` is the labelled sites'."""

    @abstractmethod
    def calibrated_on(self, held_out: Pairs) -> "LabelKind": ...

    def calibrated(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    @abstractmethod
    def drawn(self, outputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Labels that calibrated outputs would meet, if they were to be believed."""

    @abstractmethod
    def columns(self, outputs: np.ndarray, every: bool, precision: float | None) -> Columns:
        """The answers, and with `every` each class's probability."""

    @abstractmethod
    def likely(self, outputs: np.ndarray, coverage: float | None) -> Columns:
        """What should hold the truth for this share of rows."""

    @abstractmethod
    def promises(self, coverage: float | None, precision: float | None) -> list[str]:
        """How often each held. It refuses what this model can't give."""

    def _check_calibrated(self, option: str) -> None:
        if not self.about:
            raise UserError(
                f"{option} needs figures from held-out sites, which this model lacks. Make it with "
                "this release's shiftbed deploy."
            )


class Classes(LabelKind):
    def guess(self, truth: np.ndarray) -> np.ndarray:
        return np.bincount(truth, minlength=len(self.names)) / len(truth)

    def guess_in_words(self, guess: np.ndarray) -> str:
        return f"always answering '{self.names[int(np.argmax(guess))]}'"

    def classes_of(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return outputs.argmax(1)

    def calibrated_on(self, held_out: Pairs) -> "Classes":
        outputs, labels = map(np.concatenate, zip(*held_out, strict=True))
        own = Classes(self.names, {"sharpness": inverse_temperature(log_of(outputs), labels)})
        sites = [_Hits(own.calibrated(x), y) for x, y in held_out]
        whole = _Hits(own.calibrated(outputs), labels)
        large = [each for each in sites if len(each.is_right) >= _FEWEST_ANSWERED] or sites
        sets = [
            [least, *_span([(each.of_truth >= least).mean() for each in large])]
            for least in np.quantile(whole.of_truth, 1 - LEVELS, method="lower").tolist()
        ]
        bands = [[whole.top[x].mean(), whole.is_right[x].mean()] for x in _bands(whole.top)]
        sure = [whole.surest(level, large) for level in LEVELS]
        return Classes(self.names, own.about | {"sets": sets, "sure": sure, "bands": bands})

    def calibrated(self, outputs: np.ndarray) -> np.ndarray:
        found = softmax(self.about["sharpness"] * log_of(outputs))
        return np.where(np.isnan(outputs), np.nan, found)

    def drawn(self, outputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return (outputs.cumsum(1)[:, :-1] < random.random((len(outputs), 1))).sum(1)

    def columns(self, outputs: np.ndarray, every: bool, precision: float | None) -> Columns:
        top = outputs.max(1)
        least = 0 if precision is None else self.about["sure"][_place_of(precision, "")][0]
        answers = np.where(top >= least, outputs.argmax(1), len(self.names))
        each = {f"p_{name}": x for name, x in zip(self.names, outputs.T, strict=True) if every}
        return {"class": ([*self.names, ""], answers), "probability": top, **each}

    def members(self, outputs: np.ndarray, coverage: float) -> np.ndarray:
        """[row, class]: whether it is in the row's set. The likeliest always is."""
        least = self.about["sets"][_place_of(coverage, "")][0]
        return outputs >= np.minimum(least, outputs.max(1, keepdims=True))

    def likely(self, outputs: np.ndarray, coverage: float | None) -> Columns:
        if coverage is None:
            return {}
        members = self.members(outputs, coverage)
        packed = np.ascontiguousarray(np.packbits(members, axis=1))
        _, first, places = np.unique(packed.view(f"V{packed.shape[1]}"), True, True)
        sets = ["|".join(np.array(self.names)[members[row]]) for row in first]
        return {"likely": (sets, places.ravel())}

    def promises(self, coverage: float | None, precision: float | None) -> list[str]:
        said = []
        if coverage is not None:
            self._check_calibrated("--coverage")
            _, *span = self.about["sets"][_place_of(coverage, "--coverage")]
            said.append(_held(f"sets for {coverage:.0%} held the true class", span))
        if precision is not None:
            self._check_calibrated("--precision")
            if not (sure := self.about["sure"][_place_of(precision, "--precision")]):
                reached = [x for x, each in zip(LEVELS, self.about["sure"], strict=True) if each]
                raise UserError(
                    f"On the held-out data, not even the surest answers were {precision:.0%} "
                    f"right. {f'Ask for {max(reached)} or less' if reached else 'Leave it out'}."
                )
            least, answered, *span = sure
            said.append(f"Rows under a probability of {least:.3f} get no class.")
            said.append(_held(f"that left {answered:.0%} answered, and rightly", span))
        return said


class _Hits:
    def __init__(self, probabilities: np.ndarray, labels: np.ndarray) -> None:
        self.top, self.is_right = probabilities.max(1), probabilities.argmax(1) == labels
        # The likeliest class is in every set.
        self.of_truth = np.where(self.is_right, 1, probabilities[np.arange(len(labels)), labels])

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(-self.top, kind="stable")

    def surest(self, level: float, sites: Sequence["_Hits"]) -> list[float]:
        """The least confidence that gives this precision, the share answered, and the sites'."""
        order = self._order
        counts, top = np.arange(1, len(order) + 1), self.top[order]
        is_last_of_its_kind = np.append(np.diff(top) < 0, True)
        is_reached = (self.is_right[order].cumsum() >= level * counts) & is_last_of_its_kind
        if not len(reached := np.flatnonzero(is_reached & (counts >= _FEWEST_ANSWERED))):
            return []
        least = 0.0 if reached[-1] + 1 == len(order) else float(top[reached[-1]])
        shares = [x.is_right[x.top >= least].mean() for x in sites if (x.top >= least).any()]
        return [least, float(counts[reached[-1]] / len(order)), *_span(shares or [level])]


class Numbers(LabelKind):
    """Errors often grow with the value, so their quantiles are taken in bands of predictions."""

    def guess(self, truth: np.ndarray) -> np.ndarray:
        return np.median(truth, keepdims=True)

    def guess_in_words(self, guess: np.ndarray) -> str:
        return f"always answering the median ({guess[0]:.4g})"

    def classes_of(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return binned(outputs[:, 0], truth)

    def calibrated_on(self, held_out: Pairs) -> "Numbers":
        outputs, truth = map(np.concatenate, zip(*held_out, strict=True))
        values, bands = outputs[:, 0], _bands(outputs[:, 0])
        about = {
            "centres": [float(values[rows].mean()) for rows in bands],
            "errors": [np.quantile((truth - values)[rows], _GRID).tolist() for rows in bands],
            "is_signed": bool(truth.min() < 0),
        }
        own = Numbers(self.names, about)
        large = [pair for pair in held_out if len(pair[1]) >= _FEWEST_ANSWERED] or held_out

        def covered(level: float, outputs: np.ndarray, truth: np.ndarray) -> float:
            low, high = own.likely(outputs, level).values()
            return ((low <= truth) & (truth <= high)).mean()

        held = [_span([covered(level, *pair) for pair in large]) for level in LEVELS]
        return Numbers(self.names, about | {"held": held})

    def _quantile(self, values: np.ndarray, share: float) -> np.ndarray:
        errors = [np.interp(share, _GRID, each) for each in self.about["errors"]]
        found = values + np.interp(values, self.about["centres"], errors)
        return found if self.about["is_signed"] else np.maximum(found, np.minimum(values, 0))

    def drawn(self, outputs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        bands = np.abs(outputs - self.about["centres"]).argmin(1)
        errors = np.array(self.about["errors"])[bands, random.integers(len(_GRID), size=len(bands))]
        return outputs[:, 0] + errors

    def columns(self, outputs: np.ndarray, every: bool, precision: float | None) -> Columns:
        return {"value": outputs[:, 0]}

    def likely(self, outputs: np.ndarray, coverage: float | None) -> Columns:
        values, tail = outputs[:, 0], (1 - (coverage or USUAL_LEVEL)) / 2
        if not self.about:
            return dict.fromkeys(("low", "high"), np.full(len(values), np.nan))
        low, high = (self._quantile(values, share) for share in (tail, 1 - tail))
        return {"low": np.minimum(low, values), "high": np.maximum(high, values)}

    def promises(self, coverage: float | None, precision: float | None) -> list[str]:
        if precision is not None:
            raise UserError("--precision is for classes, and this model predicts a number.")
        if coverage is None:
            return []
        self._check_calibrated("--coverage")
        span = self.about["held"][_place_of(coverage, "--coverage")]
        return [_held(f"intervals for {coverage:.0%} held the true value", span)]


def kind_of(names: Sequence[str], about: dict[str, Any] | None = None) -> LabelKind:
    return (Numbers if is_number(len(names)) else Classes)(names, about or {})
