"""The conformal quantiles that both calibrators use, and a fair test of how often they hold.

One calibrator is for classes, and the other for a label that is a number.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

# A share of fewer rows than this, such as a site's coverage, is too noisy to use.
MIN_ROWS_FOR_A_SHARE = 20
_MAX_FOLDS = 8
_PARTS_OF_ONE_SITE = 5
_ROWS_PER_BIN = 200
_MAX_BINS = 8
_ROUNDING = 1e-9  # A rank this close to a whole number counts as that number.
_Fitted = TypeVar("_Fitted")


class SiteOutputs(NamedTuple):
    """One candidate's outputs at one held-out site, with the true labels."""

    outputs: np.ndarray  # class probabilities, or predicted numbers
    labels: np.ndarray


def concatenate_sites(sites: Sequence[SiteOutputs]) -> SiteOutputs:
    outputs, labels = zip(*sites, strict=True)
    return SiteOutputs(np.concatenate(outputs), np.concatenate(labels))


def large_sites(sites: Sequence[SiteOutputs]) -> Sequence[SiteOutputs]:
    """Return the sites that have enough rows for a share to mean something, or else all."""
    return [site for site in sites if len(site.labels) >= MIN_ROWS_FOR_A_SHARE] or sites


def equal_size_bins(values: np.ndarray) -> list[np.ndarray]:
    """Return the positions of the values in bins of equal size, from the lowest values up."""
    n_bins = min(max(len(values) // _ROWS_PER_BIN, 1), _MAX_BINS)
    return np.array_split(np.argsort(values, kind="stable"), n_bins)


def conformal_quantiles(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return quantiles with the finite-sample correction of conformal prediction.

    The quantile for a share q over a half has the rank ⌈(n + 1)q⌉ among the n scores, and one under
    a half the rank ⌊(n + 1)q⌋. Where the scores are too few for that rank, it is infinite.

    `scores` has one number for each row, such as its error, and `shares` are the quantiles' levels.
    """
    padded = np.concatenate([[-np.inf], np.sort(scores), [np.inf]])
    ranks = (len(scores) + 1) * shares
    ranks = np.where(shares > 0.5, np.ceil(ranks - _ROUNDING), np.floor(ranks + _ROUNDING))
    return padded[ranks.astype(int)]


def fit_without_each_site(
    sites: Sequence[SiteOutputs], fit: Callable[[Sequence[SiteOutputs]], _Fitted]
) -> Iterator[tuple[_Fitted, SiteOutputs]]:
    """Yield what `fit` makes of the other sites, with each site. A single site is cut into five."""
    if len(sites) == 1:
        outputs, labels = sites[0]
        n_parts = min(_PARTS_OF_ONE_SITE, len(labels))
        sites = [
            SiteOutputs(outputs[start::n_parts], labels[start::n_parts]) for start in range(n_parts)
        ]
    n_folds = min(len(sites), _MAX_FOLDS)
    for fold in range(n_folds):
        others = [site for index, site in enumerate(sites) if index % n_folds != fold]
        fitted = fit(others or sites)
        for site in sites[fold::n_folds]:
            yield fitted, site
