"""Summaries of a site's table, by which a model judges it or recognises it again."""

from collections.abc import Sequence

import numpy as np

from benchmark.inputs.tables.encoding import EMBEDDING
from benchmark.inputs.tables.rows import Rows

_ROWS_IN_A_SAMPLE = 2000


def sample_of_vectors(site: Rows) -> np.ndarray:
    """Return the vectors of some rows that have a value, drawn at random."""
    rows = np.flatnonzero(site.has_values)
    size = min(len(rows), _ROWS_IN_A_SAMPLE)
    return site.vectors(np.sort(np.random.default_rng(0).choice(rows, size, replace=False)))


def measurement_weights(site: Rows, importances: Sequence[float] = ()) -> np.ndarray:
    """Return a weight for each place in a vector: its column's share, if it holds measurements.

    Categories, dates and counts of words get 0. By default, columns are equally important.
    """
    names = [column.name for column in site.columns]
    importance_by_name = dict(zip(names, importances, strict=False))
    parts = []
    for column in site.vector_columns:
        is_measurement = column.is_numeric or column.text == EMBEDDING
        importance = importance_by_name.get(column.name, 1) if is_measurement else 0
        parts.append(np.full(column.width, importance / column.width))
    return np.concatenate(parts)
