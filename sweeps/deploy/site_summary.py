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
    """Return the model with a summary of the site in its `description`, which is saved as JSON.

    The summary holds the distributions of the values that best identify the site. For images these
    come from `features` [images, features], which the first of the model's member networks
    computed. For a table they are its numeric columns and text embeddings, and `importances` may
    give a weight to each of its columns.
    """
    # The model's `reader` handles its kind of input: images or a table.
    vectors = model.reader.summary_vectors(site, features)
    assert vectors is not None
    summary = summarise_site(vectors, model.reader.summary_weights(site, vectors, importances))
    return replace(model, description={**model.description, "adapted_site": summary})
