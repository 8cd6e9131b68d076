"""A user's samples as arrays whose rows can be picked."""

from typing import Any, NamedTuple

import numpy as np

from selection.variation import inputs


class Observations(NamedTuple):
    """Unpacks into the first three arguments of `measure`."""

    features: np.ndarray
    labels: np.ndarray
    domains: np.ndarray

    @classmethod
    def of(cls, features: Any, labels: Any, domains: Any) -> "Observations":
        matrix, _ = inputs.read_features(features)
        if inputs.is_tensor(matrix):
            matrix = matrix.cpu()
            matrix = (matrix.float() if matrix.element_size() < 4 else matrix).numpy()
        labels = _column(labels, "labels", len(matrix))
        return cls(matrix, labels, _column(domains, "domains", len(matrix)))

    @property
    def domain_names(self) -> list[Any]:
        return self.coded("domains").names

    def coded(self, column: str) -> inputs.Coded:
        return inputs.read_column(getattr(self, column), column, len(self.features))

    def rows(self, which: np.ndarray | slice) -> "Observations":
        return Observations(*(column[which] for column in self))

    def without(self, unseen: Any) -> "Observations":
        return self.rows(inputs.source_mask(self.coded("domains"), unseen))


def _column(values: Any, what: str, length: int) -> np.ndarray:
    coded = inputs.read_column(values, what, length)
    is_numeric = all(isinstance(name, int | float) for name in coded.names)
    return np.array(coded.names, dtype=None if is_numeric else object)[coded.codes]
