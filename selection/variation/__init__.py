"""Variation and informativeness of features, from kernel density estimates."""

from selection.variation.api import (
    Measurement,
    PairVariation,
    measure,
    noise_floor,
    variation_by_pair,
    variation_only,
    variation_with_unseen,
)
from selection.variation.cells import SkippedCell
from selection.variation.grid import ESTIMATORS

__all__ = [
    "ESTIMATORS",
    "Measurement",
    "PairVariation",
    "SkippedCell",
    "measure",
    "noise_floor",
    "variation_by_pair",
    "variation_only",
    "variation_with_unseen",
]
