"""A member of a table's blend: one estimator, on one encoding of the rows.

An `Encoding` says how to standardise a row's numbers and one-hot encode its categories. `rows` are
indices into `samples`, and a row's *vector* is its numbers before that encoding.
"""

from dataclasses import dataclass, field

import numpy as np

from algorithms.estimators import ProblemSize
from benchmark.inputs.tables.encoding import (
    Encoding,
    encode,
    encoded_width,
    refit_within_site,
    subsample_for_fitting,
)
from benchmark.inputs.tables.rows import Rows
from sweeps.deploy.fitting.cross_validation import EstimatorSpec

_ROWS_PER_BATCH = 4096


@dataclass(frozen=True, eq=False)
class FeatureView:
    """Encodes rows for a blend's members. If `is_by_site`, each site is standardised by itself."""

    name: str
    encoding: Encoding
    is_by_site: bool = False

    def encoding_for_site(self, samples: Rows, rows: np.ndarray) -> Encoding:
        """Return the encoding for these rows, which are all from one site."""
        if not self.is_by_site:
            return self.encoding
        return refit_within_site(self.encoding, samples.vectors(subsample_for_fitting(rows)))

    def encode(self, samples: Rows, rows: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Return the estimators' input for these rows. `sites` has each row's site."""
        features = np.empty((len(rows), encoded_width(self.encoding)), np.float32)
        for site in np.unique(sites):
            positions = np.flatnonzero(sites == site)
            encoding = self.encoding_for_site(samples, rows[positions])
            for start in range(0, len(positions), _ROWS_PER_BATCH):
                batch = positions[start : start + _ROWS_PER_BATCH]
                features[batch] = encode(encoding, samples.vectors(rows[batch]))
        return features


@dataclass(eq=False)
class BlendMember(EstimatorSpec):
    """An estimator with the view of the rows that it reads, and the times of its trials."""

    view: FeatureView
    fold_seconds: list[float] = field(default_factory=list)  # how long each fold took

    def effort(self, n_rows: int, n_outputs: int) -> float:
        """Return the number of rows that a fit reads, over all its passes or trees.

        `n_outputs` is the number of classes, or 1 for a numeric label.
        """
        problem = ProblemSize(n_rows, encoded_width(self.view.encoding), n_outputs)
        parameters = self.build(problem).get_params()
        max_samples = parameters.get("max_samples")
        rows_per_pass = max_samples if isinstance(max_samples, int) else n_rows
        n_passes = parameters.get("n_estimators") or parameters.get("max_iter") or 1
        return rows_per_pass * max(n_passes, 1)
