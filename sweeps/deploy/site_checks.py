"""Checks of a new site that need no training."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmark.common.errors import UserError, join_first_few
from benchmark.data.dataset import Dataset
from benchmark.inputs.samples import Samples
from sweeps.deploy.deployed_model import labels_of


def check_site(
    site: Samples, dataset: Dataset, sources: Sequence[int], cache_dir: Path, may_skip: bool
) -> list[str]:
    """Refuse a site that is of no use, and return warnings about any other."""
    labels_of(site, dataset.label_type)
    readable = site.only_readable(cache_dir, may_skip)
    rows = np.flatnonzero(np.isin(dataset.domain_ids, sources))
    hashes, known = readable.hashes(cache_dir), dataset.content_hashes()[rows]
    if not (count := int(np.isin(hashes, known).sum())):
        return []
    sites = (
        dataset.domains[x] for x in np.unique(dataset.domain_ids[rows][np.isin(known, hashes)])
    )
    copies = (
        f"{count:,} of the {len(readable):,} {site.noun}s of the new site are copies from "
        f"{join_first_few(sites)}"
    )
    if 2 * count > len(readable):
        raise UserError(
            f"{copies}, which the model trains on, so it is not a new site. Give other "
            f"{site.noun}s, "
            f"or take them out of {dataset.name}."
        )
    return [f"{copies}, which the model trained on. Figures for that site lean high."]
