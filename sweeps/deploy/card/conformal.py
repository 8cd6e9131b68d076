"""Thresholds from held-out rows that hold on new ones, and a fair measure of how often they do."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

_MOST_FOLDS, _PARTS_OF_ONE_SITE = 8, 5
_ROUNDING = 1e-9
Pair = tuple[np.ndarray, np.ndarray]  # a held-out site's outputs and labels
_Fitted = TypeVar("_Fitted")


def conformal_quantiles(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return quantiles with the finite-sample correction of conformal prediction.

    The quantile for a share q over a half has the rank ⌈(n + 1)q⌉ among the n scores, and one under
    a half the rank ⌊(n + 1)q⌋. Where the scores are too few for that rank, it is infinite.
    """
    padded = np.concatenate([[-np.inf], np.sort(scores), [np.inf]])
    ranks = (len(scores) + 1) * shares
    ranks = np.where(shares > 0.5, np.ceil(ranks - _ROUNDING), np.floor(ranks + _ROUNDING))
    return padded[ranks.astype(int)]


def fit_without_each_site(
    sites: Sequence[Pair], fit: Callable[[Sequence[Pair]], _Fitted]
) -> Iterator[tuple[_Fitted, Pair]]:
    """Yield each site with what `fit` makes of the others. A single site is cut into five."""
    if len(sites) == 1:
        (outputs, labels), step = sites[0], min(_PARTS_OF_ONE_SITE, len(sites[0][1]))
        sites = [(outputs[start::step], labels[start::step]) for start in range(step)]
    n_folds = min(len(sites), _MOST_FOLDS)
    for fold in range(n_folds):
        others = [site for at, site in enumerate(sites) if at % n_folds != fold]
        fitted = fit(others or sites)
        yield from ((fitted, site) for site in sites[fold::n_folds])
