"""Storing a summary of its site in an adapted model, so that it can refuse any other site."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benchmark.inputs.samples import Samples
from sweeps.deploy.card.adapted_site import summarise_site
from sweeps.deploy.model.saved_model import Model


def with_site_summary(
    model: Model,
    site: Samples,
    features: np.ndarray | None = None,
    importances: Sequence[float] = (),
) -> Model:
    """Return the model with a summary of the site in its description.

    Images are summarised by the first member's `features`. A table is summarised by its
    measurements, and `importances` may weight its columns.
    """
    vectors = model.reader.summary_vectors(site, features)
    assert vectors is not None
    summary = summarise_site(vectors, model.reader.summary_weights(site, vectors, importances))
    return replace(model, description={**model.description, "adapted_site": summary})
