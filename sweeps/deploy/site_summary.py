"""Record in an adapted model which site it was adapted to."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benchmark.inputs.samples import Samples
from benchmark.inputs.tables.rows import Rows
from sweeps.deploy.card.adapted_site import summarise_site
from sweeps.deploy.inputs.table_summaries import measurement_weights, sample_of_vectors
from sweeps.deploy.model.saved_model import Model


def with_site_summary(
    model: Model,
    site: Samples,
    features: np.ndarray | None = None,
    importances: Sequence[float] = (),
) -> Model:
    """Return an adapted model with a summary of its site, by which it can refuse another site.

    Images are known by the first member's `features`. A table is known by its measurements, and
    `importances` may weigh its columns.
    """
    if isinstance(site, Rows):
        summary = summarise_site(sample_of_vectors(site), measurement_weights(site, importances))
    else:
        assert features is not None
        summary = summarise_site(features, features.std(axis=0))
    return replace(model, description={**model.description, "adapted_site": summary})
