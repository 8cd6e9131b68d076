"""The types that hold a card's content: the evidence from a site, and the conclusions from it.

`verdict.assess` fills in an `Assessment`, and `wording` presents it.

The *baseline* always predicts the majority class or the median, and is stored as "guess". The
model's *lead* is how much better it scores. A finding's *harm* is its column's importance times the
share of the column that the model can't use, so that losing every column is a harm of 1.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from selection.metrics import Groups, Metric
from sweeps.deploy.calibrators.base import Calibrator
from sweeps.deploy.card.record import TrainingRecord
from sweeps.deploy.columns.findings import SEVERE_HARM, ColumnFinding

FIT = "fit for use"
WITH_CARE = "use with care"
DO_NOT_USE = "don't use"
_SEVERE_COST_OF_ODD_NUMBERS = 0.5


@dataclass(frozen=True)
class SiteEvidence:
    """A model's outputs at a site, and what is odd there. Rows without an output are left out."""

    noun: str  # what to call one sample
    outputs: np.ndarray  # calibrated
    labels: np.ndarray  # They mean nothing where `has_label` is false.
    has_label: np.ndarray
    groups: Groups  # for a worst-group metric: each row's subgroup code, by column
    findings: Sequence[ColumnFinding] = ()  # how the site's columns differ from the labelled sites'
    # This is the share of the model's lead that is lost to numbers outside their usual range.
    cost_of_odd_numbers: float = 0
    is_another_site: bool = False  # than the one that the model is adapted to
    distance: float = math.nan  # from the labelled sites, among a network's features
    least_familiar: Sequence[str] = ()  # the samples that lie furthest from every class, by name
    warnings: Sequence[str] = ()

    @property
    def total_harm(self) -> float:
        return sum(finding.harm for finding in self.findings)

    @property
    def is_misread(self) -> bool:
        """Whether the model loses too much of its inputs here, or is misled by them too far."""
        if any(finding.is_unreadable for finding in self.findings):
            return True
        return (
            self.total_harm / SEVERE_HARM + self.cost_of_odd_numbers / _SEVERE_COST_OF_ODD_NUMBERS
            >= 1
        )


@dataclass(frozen=True)
class MeasuredScore:
    """The score on a site's own labels, with its 95% interval. card.json has these fields."""

    size: int  # the number of labelled samples
    score: float
    low: float
    high: float
    guess: float  # the score of the baseline that always predicts the majority class or the median


@dataclass(frozen=True, repr=False)
class Assessment:
    """A card's figures and reasons.

    Figures are fractions, or in the label's unit. NaN means that one is not known.
    """

    dataset: str  # the name of the labelled data set
    calibrator: Calibrator
    scorer: Metric
    record: TrainingRecord  # the summaries that the model stores of its training
    site: SiteEvidence | None
    is_adapted: bool = False
    # These are the score that is expected without labels, and the ends of its interval.
    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    baseline: float = math.nan  # the held-out score of a constant prediction
    measured: MeasuredScore | None = None
    reasons_against: list[str] = field(default_factory=list)  # Any of these means "don't use".
    doubts: list[str] = field(default_factory=list)  # Any of these means at best "use with care".

    @property
    def metric(self) -> str:
        return self.scorer.name

    @property
    def verdict(self) -> str:
        if self.reasons_against:
            return DO_NOT_USE
        return WITH_CARE if self.doubts else FIT

    @property
    def reasons(self) -> list[str]:
        if self.reasons_against or self.doubts:
            return [*self.reasons_against, *self.doubts]
        ending = ", and no problem was found here" if self.site else ""
        return [f"It beat {self.baseline_name} at every held-out site{ending}."]

    @property
    def warnings(self) -> list[str]:
        """All the problems that were found, starting with the reasons for the verdict."""
        warnings = [*self.reasons_against, *self.doubts, *self.record.get("warnings", ())]
        if self.site:
            warnings += self.site.warnings
        return list(dict.fromkeys(warnings))

    @property
    def baseline_name(self) -> str:
        """A phrase for the baseline that always makes the same prediction."""
        if "guess" not in self.record:
            return "a constant prediction"
        return self.calibrator.describe_baseline(np.array(self.record["guess"]))

    def format_score(self, score: float) -> str:
        if math.isnan(score):
            return "undefined"
        if self.scorer.is_fraction:
            return f"{score:.1%}"
        return f"{score:#.3g}".rstrip(".") if abs(score) < 999 else f"{score:,.0f}"

    def as_dict(self) -> dict[str, Any]:
        """Return the content of card.json."""
        site = self.site
        content = {
            "verdict": self.verdict,
            "reasons": self.reasons,
            "metric": self.metric,
            "estimate": self.estimate,
            "low": self.low,
            "high": self.high,
            "baseline": self.baseline,
            "warnings": self.warnings,
            "measured": asdict(self.measured) if self.measured else None,
            "is_adapted": self.is_adapted,
            "adaptation_gain": self.record.get("adaptation", {}).get("gain"),
            "size": len(site.outputs) if site else None,
            "differences": [finding.as_dict() for finding in site.findings] if site else [],
            "least_familiar": list(site.least_familiar) if site else [],
            "sites": self.record.get("sites", []),
            "classes": self.record.get("classes", []),
            "columns": self.record.get("columns", []),
        }
        return _with_nulls(content)


def _with_nulls(value: Any) -> Any:
    """Return a copy with None for each NaN or infinity, which JSON can't hold."""
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_nulls(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
