"""A user's samples as arrays, and the cloud of their features.

A *cloud* has a point for each feature: its variation V on the sources (E_avail), its V on all
domains (E_all), and its informativeness I. A *noise floor* is the V that sampling alone gives,
measured with the domains shuffled within each class. `measure` computes V and I from arrays.
"""

from typing import Any, NamedTuple

import numpy as np

from benchmark.common.errors import UserError
from selection.theory.cloud import FeatureCloud
from selection.variation import inputs, measure, noise_floor, variation_with_unseen


class Observations(NamedTuple):
    """Features, labels and domains, which unpack into the first three arguments of `measure`."""

    features: np.ndarray
    labels: np.ndarray
    domains: np.ndarray

    @classmethod
    def of(cls, features: Any, labels: Any, domains: Any) -> "Observations":
        """Check the user's input, and convert it to NumPy arrays."""
        matrix, _ = inputs.read_features(features)
        if inputs.is_tensor(matrix):
            matrix = matrix.cpu()
            matrix = (matrix.float() if matrix.element_size() < 4 else matrix).numpy()
        labels = _checked_array(labels, "labels", len(matrix))
        return cls(matrix, labels, _checked_array(domains, "domains", len(matrix)))

    @property
    def domain_names(self) -> list[Any]:
        return self.codes_of("domains").names

    def codes_of(self, column: str) -> inputs.LabelCodes:
        """Return the column "labels" or "domains" as integer codes and their names."""
        return inputs.read_column(getattr(self, column), column, len(self.features))

    def rows(self, which: np.ndarray | slice) -> "Observations":
        return Observations(*(column[which] for column in self))

    def without(self, unseen: Any) -> "Observations":
        """Return the samples that are not in the `unseen` domains."""
        return self.rows(inputs.source_mask(self.codes_of("domains"), unseen))


def _checked_array(values: Any, what: str, length: int) -> np.ndarray:
    """Return labels or domains as an array of this length. `what` names them in messages."""
    column = inputs.read_column(values, what, length)
    is_numeric = all(isinstance(name, int | float) for name in column.names)
    return np.array(column.names, dtype=None if is_numeric else object)[column.codes]


def feature_cloud(
    features: Any,
    labels: Any,
    domains: Any,
    unseen: Any,
    estimator: str = "per-feature",
    *,
    min_cell_size: int = 5,
) -> FeatureCloud:
    """Return each feature's V(E_avail), V(E_all) and I, with the noise floors of both V.

    `unseen` lists the values of `domains` that are not sources. The rest is as for `measure`:
    `estimator` names the way to estimate V and I, and a class is skipped in a domain that has fewer
    than `min_cell_size` samples of it.
    """
    everything = Observations.of(features, labels, domains)
    sources = everything.without(unseen)
    if len(sources.labels) == len(everything.labels):
        raise UserError("Name an unseen domain, or use source_only_clouds.")
    options: dict[str, Any] = {"estimator": estimator, "min_cell_size": min_cell_size}
    measured = measure(*sources, **options)
    return FeatureCloud(
        v_avail=measured.variation,
        v_all=variation_with_unseen(*everything, unseen, **options),
        informativeness=measured.informativeness,
        noise_avail=noise_floor(*sources, **options),
        noise_all=noise_floor(*everything, **options),
    )


def source_only_clouds(
    features: Any,
    labels: Any,
    domains: Any,
    estimator: str = "per-feature",
    *,
    min_cell_size: int = 5,
) -> dict[Any, FeatureCloud]:
    """Return a cloud for each source, with that source as the unseen domain. It needs no target."""
    samples = Observations.of(features, labels, domains)
    names = samples.domain_names
    if len(names) < 3:
        raise UserError(
            "Leaving one source out needs at least three, as variation compares two; "
            f"found {names}."
        )
    return {
        name: feature_cloud(*samples, [name], estimator, min_cell_size=min_cell_size)
        for name in names
    }
