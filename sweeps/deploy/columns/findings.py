"""Ranking a site's symptoms by the importance of their columns, for warnings and the card.

A *profile* summarises a column at the labelled sites, and a *symptom* is one way in which the new
site differs from it. A column's *importance* is its permutation importance, stored as "leaning";
all the columns' sum to 1. *Odd numbers* are unlike the usual ones, such as those in another unit.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sweeps.deploy.columns.profiles import ColumnProfile, is_outside
from sweeps.deploy.columns.symptoms import Symptom

# These are levels of harm, on a scale where 1 is the loss of every column.
SEVERE_HARM = 0.2
_HARM_FOR_WARNING = 0.04
NOTABLE_HARM = 0.002


@dataclass(frozen=True)
class ColumnFinding:
    """One way in which a column differs at a new site, and how much that matters to the model."""

    column: str
    problem: str  # It completes "The column ...".
    cause: str  # a sentence on the likely reason
    importance: float  # NaN if it was not measured
    harm: float  # the importance, times the share of the column that the model can't use
    is_unreadable: bool = False  # The column holds only categories that the model never saw.
    has_odd_numbers: bool = False

    @property
    def deserves_warning(self) -> bool:
        return self.is_unreadable or self.harm >= _HARM_FOR_WARNING

    def __str__(self) -> str:
        return f"The column '{self.column}' {self.problem}. {self.cause}."

    def as_dict(self) -> dict[str, Any]:
        """Return the entry in card.json, which calls the importance "leaning"."""
        items = asdict(self).items()
        return {"leaning" if key == "importance" else key: value for key, value in items}


def rank_findings(
    symptoms: Sequence[Symptom], profiles: Sequence[ColumnProfile], may_quote: bool
) -> list[ColumnFinding]:
    """Return a finding for each symptom, the most harmful first.

    Without `may_quote`, no finding repeats a cell of the site, except a code such as -9999.
    """
    importances = {profile["name"]: profile["leaning"] for profile in profiles}
    findings = []
    for symptom in symptoms:
        importance = importances[symptom.column]
        weight = importance if math.isfinite(importance) else 1 / len(profiles)
        problem = symptom.problem
        if may_quote and symptom.problem_with_cells:
            problem = symptom.problem_with_cells
        findings.append(
            ColumnFinding(
                symptom.column,
                problem,
                symptom.cause,
                importance,
                harm=symptom.lost_share * weight,
                is_unreadable=symptom.is_unreadable,
                has_odd_numbers=symptom.has_odd_numbers,
            )
        )
    return sorted(findings, key=lambda finding: (not finding.is_unreadable, -finding.harm))


def without_odd_numbers(
    profiles: Sequence[ColumnProfile], findings: Sequence[ColumnFinding], vectors: np.ndarray
) -> np.ndarray:
    """Return a copy of the vectors in which the odd numbers of these findings are empty.

    `vectors` is a site's raw values, as [row, value]. A profile's "places" are its column's start
    and end there, "low" and "high" its usual range, and "missing_codes" values such as -9999 that
    the model knows to mean missing.
    """
    odd_columns = {finding.column for finding in findings if finding.has_odd_numbers}
    vectors = vectors.copy()
    for profile in profiles:
        if profile["name"] in odd_columns:
            start, end = profile["places"]
            cells = vectors[:, start:end]
            is_known_code = np.isin(cells, profile.get("missing_codes", ()))
            cells[is_outside(cells, profile["low"], profile["high"]) & ~is_known_code] = np.nan
    return vectors
