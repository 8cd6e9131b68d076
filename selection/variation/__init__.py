"""Variation and informativeness of features, from kernel density estimates.

- `measure` gives each feature's V and I as a `Measurement`, and `variation_only` just V.
- `variation_by_pair` gives a `PairVariation`: the distances, by class and pair of domains, of which
  V is the greatest.
- `variation_with_unseen` gives V over the sources and the unseen domains together.
- `noise_floor` gives the V that sampling noise alone would cause.
- `ESTIMATORS` names the rules for the kernel's bandwidth.
- A `SkippedCell` has too few samples to take part.
"""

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
