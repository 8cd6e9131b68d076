"""Sampling the labelled rows, and splitting them into folds that each hold out whole sites.

A held-out site plays the part of the new site while a deploy compares its candidates.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmark.common.errors import UserError
from benchmark.data.dataset import Dataset

_MAX_FOLDS = 8
_PARTS_OF_ONE_SITE = 5  # If there is only one site, so many parts of it stand in for sites.


@dataclass(frozen=True)
class Fold:
    """One split of the rows that `make_folds` was given, as positions among those rows."""

    train: np.ndarray
    test_sites: dict[str, np.ndarray]  # by the site's name

    @property
    def test(self) -> np.ndarray:
        return np.concatenate(list(self.test_sites.values()))


def sample_sites_evenly(dataset: Dataset, sites: list[int], max_rows: float) -> np.ndarray:
    """Return a random sample of up to about `max_rows` of these sites' rows.

    Large sites are cut first, and every class keeps at least one row.
    """
    random = np.random.default_rng(0)
    rows_by_site = sorted((random.permutation(dataset.rows_of(site)) for site in sites), key=len)
    all_rows = np.concatenate(rows_by_site)
    _, first_positions = np.unique(dataset.labels[all_rows], return_index=True)
    one_row_per_class = all_rows[first_positions]

    samples = []
    for index, site_rows in enumerate(rows_by_site):
        even_share = max_rows / (len(rows_by_site) - index)
        size = max(int(min(len(site_rows), even_share)), 1)
        samples.append(site_rows[:size])
        max_rows -= len(samples[-1])
    rows = np.concatenate(samples)
    is_missing = ~np.isin(dataset.labels[one_row_per_class], dataset.labels[rows])
    return np.sort(np.append(rows, one_row_per_class[is_missing]))


def make_folds(dataset: Dataset, rows: np.ndarray) -> list[Fold]:
    """Return folds that hold out each site in turn.

    Many sites are held out in groups, a single site is cut into parts, and a period is tested only
    by models that trained on earlier periods.

    Sites are *periods* if the table's rows were divided by time. They are numbered from the
    earliest.
    """
    sites = dataset.domain_ids[rows]
    site_names = dataset.domains
    hashes = dataset.content_hashes()[rows]
    groups = hashes if dataset.groups is None else dataset.groups[rows]
    are_periods = dataset.domains_are_periods
    if not np.ptp(sites):  # There is only one site.
        codes, distinct = pd.factorize(groups)
        sites = np.random.default_rng(0).permutation(len(distinct))[codes] % _PARTS_OF_ONE_SITE
        site_names = tuple(f"part {index + 1}" for index in range(_PARTS_OF_ONE_SITE))
        are_periods = False

    present = np.unique(sites)
    folds = []
    for start in range(min(len(present), _MAX_FOLDS)):
        test_sites = present[start::_MAX_FOLDS]
        if are_periods:
            may_train = sites < test_sites[0]
        else:
            # A patient who is at two sites, or a copied row, must not be on both sides of a split.
            is_test = np.isin(sites, test_sites)
            may_train = ~(np.isin(groups, groups[is_test]) | np.isin(hashes, hashes[is_test]))
        if may_train.any():
            positions = {site_names[site]: np.flatnonzero(sites == site) for site in test_sites}
            folds.append(Fold(np.flatnonzero(may_train), positions))
    if not folds:
        raise UserError(
            f"No part of {dataset.name} can be tested apart from the rest, as all share their "
            f"groups or their {dataset.noun}s. Add others, or set columns.group=none."
        )
    return folds
