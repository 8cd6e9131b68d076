"""Statistics as pure functions of arrays. docs/selection.md says what they do and don't cover."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

import numpy as np

CONFIDENCE = 0.95
# Accuracies in percent that are this close differ by rounding alone.
TIE = 1e-9
Unit = Literal["seed", "site"]  # what each of the independent values belongs to


@dataclass(frozen=True)
class Estimate:
    """The mean of independent values, one for each `unit`, with its confidence interval.

    A mean over seeds describes these particular sites. A mean over sites describes a new site.
    """

    mean: float
    n: int
    standard_error: float | None  # None when n = 1
    # The 95% t interval. None when n = 1 or all values are equal, as its width would then be 0,
    # and a few equal values do not justify such certainty.
    low: float | None
    high: float | None
    unit: Unit = "seed"

    @property
    def verdict(self) -> Literal["better", "worse", "within noise", "unknown"]:
        """Where a gain's interval lies relative to 0. This alone defines "beyond noise"."""
        if self.low is None or self.high is None:
            return "unknown"
        if self.low > 0:
            return "better"
        return "worse" if self.high < 0 else "within noise"

    def among(self, count: int) -> "Estimate":
        """Return the estimate with its interval Bonferroni-corrected for `count` comparisons."""
        if self.low is None or self.standard_error is None:
            return self
        # Avoid scipy.stats, which takes longer to import than a whole report takes.
        from scipy.special import stdtrit

        margin = float(stdtrit(self.n - 1, 1 - (1 - CONFIDENCE) / 2 / count)) * self.standard_error
        return replace(self, low=self.mean - margin, high=self.mean + margin)

    @property
    def domainbed_error(self) -> float:
        """DomainBed's "±": the population standard deviation divided by √n."""
        return (self.standard_error or 0.0) * math.sqrt((self.n - 1) / self.n)


@dataclass(frozen=True)
class FiveNumberSummary:
    """A five-number summary, and the standard deviation."""

    least: float
    lower_quartile: float
    median: float
    upper_quartile: float
    greatest: float
    deviation: float  # the population standard deviation


def estimate(values: Iterable[float], unit: Unit = "seed", among: int = 1) -> Estimate | None:
    """Return the mean and interval of the finite values, or None if there are none.

    If the mean was singled out `among` several, the interval gets a Bonferroni correction.
    """
    finite = [float(value) for value in values if math.isfinite(value)]
    if not finite:
        return None
    n = len(finite)
    mean = math.fsum(finite) / n
    if n == 1:
        return Estimate(mean, n, None, None, None, unit)
    if max(finite) - min(finite) <= TIE:
        return Estimate(mean, n, 0.0, None, None, unit)
    error = math.sqrt(math.fsum((value - mean) ** 2 for value in finite) / (n - 1) / n)
    return Estimate(mean, n, error, mean, mean, unit).among(among)


def estimate_over_seeds(values: np.ndarray) -> Estimate | None:
    """Estimate the mean of `values` [seeds, targets], treating seeds as independent.

    A seed's targets share their splits, so they are averaged first. A seed with a NaN is left out:
    a mean over other targets would measure something else.
    """
    return estimate(values.mean(axis=1)) if values.size else None


def estimate_over_sites(values: np.ndarray, among: int = 1) -> Estimate | None:
    """Estimate the mean of `values` [seeds, targets] over sites, averaging their seeds first."""
    return estimate(map(finite_mean, values.T), "site", among)


def finite_mean(values: Iterable[float]) -> float:
    """Return the mean of the finite values, or NaN if there are none."""
    finite = [value for value in values if math.isfinite(value)]
    return math.fsum(finite) / len(finite) if finite else math.nan


def bootstrap_interval(
    score: Callable[[np.ndarray], float],
    n: int,
    labels: np.ndarray | None = None,
    is_fraction: bool = True,
) -> tuple[float, float]:
    """Return a 95% bootstrap interval for `score`, a function of indices into n samples.

    For a fraction, the interval is never narrower than Wilson's, because resampling a few samples
    that are all correct gives 100% every time. A score that weights classes equally depends on the
    few samples of a rare class, so pass the `labels` for such a score.
    """
    random = np.random.default_rng(0)
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    resampled = [score(random.integers(n, size=n)) for _ in range(1000)]
    low, high = np.nanquantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    if not is_fraction:
        return float(low), float(high)
    observed = score(np.arange(n))
    counts = np.array([n]) if labels is None else np.unique(labels, return_counts=True)[1]
    size = len(counts) ** 2 / (1 / counts).sum()  # the effective sample size
    centre = (size * observed + z**2 / 2) / (size + z**2)
    margin = z * math.sqrt(size * observed * (1 - observed) + z**2 / 4) / (size + z**2)
    return float(min(low, centre - margin)), float(max(high, centre + margin))


def wins_ties_losses(differences: np.ndarray) -> tuple[int, int, int]:
    """Count the positive, zero and negative differences. NaN counts as none of them."""
    wins, losses = differences > TIE, differences < -TIE
    return int(wins.sum()), int((np.abs(differences) <= TIE).sum()), int(losses.sum())


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Spearman's correlation over the finite pairs, or NaN if either side is constant."""
    known = np.isfinite(first) & np.isfinite(second)
    one, other = centred_ranks(first[known]), centred_ranks(second[known])
    scale = math.sqrt((one @ one) * (other @ other))
    return float(one @ other / scale) if scale else math.nan


def centred_ranks(values: np.ndarray) -> np.ndarray:
    """Return 2 × (rank − mean rank), which is a whole number. Ties share their mean rank."""
    _, distinct_index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (2 * counts.cumsum() - counts - len(values))[distinct_index].astype(float)


def expected_best_of(ranked: np.ndarray, size: int, total: int) -> float:
    """Return the expected value of the best-ranked of `size` entries drawn without replacement.

    `ranked` holds the values, the best-ranked first, of the eligible among `total` entries. Draws
    with no eligible entry don't count.

    For example, the entries are runs that a criterion ranks, and the values are their target
    scores.
    """
    if not len(ranked):
        return math.nan
    # Entry i is the best of C(total - 1 - i, size - 1) draws. These are the successive ratios.
    places = np.arange(len(ranked) - 1)
    ratios = np.maximum(total - size - places, 0) / (total - 1 - places)
    weights = np.concatenate([[1.0], np.cumprod(ratios)])
    return float((weights * ranked).sum() / weights.sum())


def five_number_summary(values: np.ndarray) -> FiveNumberSummary | None:
    """Summarise the finite values, or return None if there are none."""
    known = np.sort(values[np.isfinite(values)])
    if not len(known):
        return None
    quartiles = np.interp(np.linspace(0, len(known) - 1, 5), np.arange(len(known)), known)
    least, lower, median, upper, greatest = quartiles.tolist()
    return FiveNumberSummary(least, lower, median, upper, greatest, float(known.std()))
