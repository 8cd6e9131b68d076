"""Whether a problem is learnable, and the rates at which the theory then bounds the gap.

The theorems give no constants, so a rate says how the bound scales and guarantees nothing.

A problem is *learnable* if one expansion function s bounds `v_all` for all features with I ≥ δ
(`delta`). E_avail is the set of sources, and E_all adds the unseen domains. A *cloud* holds each
feature's two variations and its I. Its *noise floors*, `noise_avail` and `noise_all`, are what they
would be with the domains shuffled. V^sup is the greatest V over the sources along any direction of
the d features.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmark.common.errors import UserError
from selection.theory.cloud import FLOAT_TOLERANCE, FeatureCloud

# The floor is a mean over shuffles, which an invariant feature exceeds half of the time.
_NOISE_FACTOR = 1.25
_NOISE_ALLOWANCE = 0.02
_CLEAR_SHIFT = 0.2  # A witness's `v_all` exceeds its noise floor by at least this.


@dataclass(frozen=True, eq=False)
class Learnability:
    """The result of `check_learnability`. Its arrays index the cloud's features, worst first."""

    delta: float
    n_informative: int
    breaking: np.ndarray  # V(E_all) > s(V(E_avail)); empty if no s was given
    witnesses: np.ndarray  # invariant on the sources, yet varying on the unseen domains

    @property
    def expansion_exists(self) -> bool:
        return not len(self.witnesses)

    @property
    def holds(self) -> bool:
        return self.expansion_exists and not len(self.breaking)

    def __str__(self) -> str:
        if not self.n_informative:
            return f"No feature has I ≥ {self.delta:g}, so there is nothing to check."
        among = f"of the {self.n_informative:,} features with I ≥ {self.delta:g}"
        if not self.expansion_exists:
            return (
                "No expansion function exists: V is within noise on the sources, yet large with "
                f"the unseen domain, for {len(self.witnesses):,} {among}."
            )
        if not self.holds:
            return f"Not learnable with this s: it lies under {len(self.breaking):,} {among}."
        return f"None {among} contradicts learnability."


def check_learnability(
    cloud: FeatureCloud,
    s: Callable[[np.ndarray], Any] | None = None,
    delta: float = 0.0,
    *,
    tolerance: float = 0.0,
) -> Learnability:
    """Find the features with I ≥ δ that contradict learnability.

    These are the features that lie more than `tolerance` over s, and the witnesses, which rule out
    every s. Without `s`, only witnesses are looked for.
    """
    if not 0 <= tolerance <= 1:
        raise UserError(f"tolerance must lie between 0 and 1, not {tolerance}.")
    informative = cloud.informative(delta)
    excess = np.zeros(len(cloud))
    if s is not None:
        _require_expansion_function(s)
        excess = cloud.v_all - s(cloud.v_avail)
    breaking = informative & (excess > tolerance + FLOAT_TOLERANCE)

    within_noise: Any = FLOAT_TOLERANCE
    if cloud.noise_avail is not None:
        within_noise = noise_limit(cloud.noise_avail)
    shift = cloud.v_all if cloud.noise_all is None else cloud.v_all - cloud.noise_all
    witnesses = informative & (cloud.v_avail <= within_noise) & (shift >= _CLEAR_SHIFT)
    return Learnability(
        delta,
        int(informative.sum()),
        _worst_first(breaking, excess),
        _worst_first(witnesses, shift),
    )


def noise_limit(noise_floor: Any) -> Any:
    """Return the greatest distance that counts as sampling noise, given the mean over shuffles."""
    return _NOISE_FACTOR * noise_floor + _NOISE_ALLOWANCE


def _worst_first(which: np.ndarray, badness: np.ndarray) -> np.ndarray:
    indices = np.flatnonzero(which)
    return indices[np.argsort(-badness[indices], kind="stable")]


def _require_expansion_function(s: Callable[[np.ndarray], Any]) -> None:
    x = np.linspace(0, 1, 1001)
    y = np.broadcast_to(s(x), x.shape)
    rules = {
        "s(0) = 0": abs(y[0]) <= FLOAT_TOLERANCE,
        "s(x) ≥ x": (y >= x - FLOAT_TOLERANCE).all(),
        "s(x) ≥ s(x′) for x > x′": (np.diff(y) >= -FLOAT_TOLERANCE).all(),
    }
    if broken := [rule for rule, is_met in rules.items() if not is_met]:
        raise UserError(f"s is not an expansion function: it needs {' and '.join(broken)}.")


def worst_domain_loss(losses: Mapping[Any, float]) -> float:
    """Return L(f, E), the largest of the domains' mean losses."""
    if not len(losses):
        raise UserError("The worst-domain loss needs at least one domain.")
    for domain, loss in losses.items():
        if math.isnan(loss):
            raise UserError(f"The loss on {domain!r} is not a number.")
    return float(max(loss for _, loss in losses.items()))


def generalisation_gap(sources: Mapping[Any, float], unseen: Mapping[Any, float]) -> float:
    """Return err(f) = L(f, E_all) − L(f, E_avail). It is 0 if a source is the hardest domain."""
    return max(worst_domain_loss(unseen) - worst_domain_loss(sources), 0.0)


def linear_rate(s: Callable[[Any], Any], v_sup: float) -> float:
    """Return s(V^sup), the rate of the bound for a linear classifier on the features."""
    if not 0 <= v_sup <= 1:
        raise UserError(f"v_sup must lie between 0 and 1, not {v_sup}.")
    return float(s(v_sup))


def general_rate(s: Callable[[Any], Any], v_sup: float, alpha: float, n_features: int) -> float:
    """Return s(V^sup)^(α²/(α+d)²), the rate of the general bound.

    It assumes that the densities and their Fourier transforms decay at rate α.
    """
    if not (0 < alpha < math.inf and n_features >= 1):
        raise UserError(
            f"alpha and n_features must be positive and finite, not {alpha} and {n_features}."
        )
    return linear_rate(s, v_sup) ** (alpha / (alpha + n_features)) ** 2
