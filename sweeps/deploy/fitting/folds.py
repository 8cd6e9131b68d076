"""Which rows stand in for a new site, and which may train the models that answer for them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmark.common.errors import UserError
from benchmark.data.dataset import Dataset
from sweeps.deploy.card.record import HeldOutPredictions

MOST_FOLDS, _PARTS_OF_ONE_SITE = 8, 5


@dataclass(frozen=True)
class Fold:
    """Holds one split of the rows that `make_folds` was given, as positions among them."""

    train: np.ndarray
    tested: dict[str, np.ndarray]  # by site


def sample_sites_evenly(dataset: Dataset, sites: list[int], most: float) -> np.ndarray:
    """Return at most about `most` of these sites' rows, at random.

    Large sites are cut first, and every class keeps a row.
    """
    random = np.random.default_rng(0)
    parts = sorted((random.permutation(dataset.rows_of(site)) for site in sites), key=len)
    whole = np.concatenate(parts)
    firsts = whole[np.unique(dataset.labels[whole], return_index=True)[1]]
    for index, part in enumerate(parts):
        parts[index] = part[: max(int(min(len(part), most / (len(parts) - index))), 1)]
        most -= len(parts[index])
    rows = np.concatenate(parts)
    return np.sort(np.append(rows, firsts[~np.isin(dataset.labels[firsts], dataset.labels[rows])]))


def make_folds(dataset: Dataset, rows: np.ndarray) -> list[Fold]:
    """Return folds that hold out each site in turn.

    Many sites are held out in groups, a single site is cut into parts, and a period is tested only
    by models of earlier ones.
    """
    sites, copies = dataset.domain_ids[rows], dataset.content_hashes()[rows]
    groups = copies if dataset.groups is None else dataset.groups[rows]
    present, names = np.unique(sites), dataset.domains
    if len(present) == 1:
        codes, distinct = pd.factorize(groups)
        sites = np.random.default_rng(0).permutation(len(distinct))[codes] % _PARTS_OF_ONE_SITE
        present, names = np.unique(sites), tuple(f"part {x + 1}" for x in range(_PARTS_OF_ONE_SITE))
    is_forwards = dataset.domains_are_periods and names == dataset.domains
    folds = []
    for own in (present[start::MOST_FOLDS] for start in range(min(len(present), MOST_FOLDS))):
        is_tested = np.isin(sites, own)
        # A patient who is at two sites, or a copied row, must not vouch for itself.
        is_near = np.isin(groups, groups[is_tested]) | np.isin(copies, copies[is_tested])
        if len(train := np.flatnonzero(sites < own[0] if is_forwards else ~is_near)):
            folds.append(Fold(train, {names[x]: np.flatnonzero(sites == x) for x in own}))
    if not folds:
        raise UserError(
            f"No part of {dataset.name} can be tested apart from the rest, as all share their "
            f"groups or their {dataset.noun}s. Add others, or set columns.group=none."
        )
    return folds


def held_out_predictions(
    dataset: Dataset,
    name: str,
    rows: np.ndarray,
    outputs: np.ndarray,
    linear: np.ndarray | None,
) -> HeldOutPredictions:
    """Return the outputs for these rows of the data set, with their labels and groups."""
    groups = {column: codes[rows] for column, codes in dataset.subgroups.items()}
    return HeldOutPredictions(name, outputs, dataset.y_true[rows], linear, groups)
