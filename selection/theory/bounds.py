"""The gap between the sources and all domains, and the rates at which the theory bounds it.

The theorems give no constants, so a rate says how the bound scales and guarantees nothing.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from benchmark.common.errors import UserError


def worst_domain_loss(losses: Mapping[Any, float]) -> float:
    """L(f, E), from each domain's mean loss."""
    if not len(losses):
        raise UserError("The worst-domain loss needs at least one domain.")
    for domain, loss in losses.items():
        if math.isnan(loss):
            raise UserError(f"The loss on {domain!r} is not a number.")
    return float(max(loss for _, loss in losses.items()))


def generalisation_gap(sources: Mapping[Any, float], unseen: Mapping[Any, float]) -> float:
    """err(f) = L(f, E_all) − L(f, E_avail). It is 0 if a source is the hardest domain."""
    return max(worst_domain_loss(unseen) - worst_domain_loss(sources), 0.0)


def linear_rate(s: Callable[[Any], Any], v_sup: float) -> float:
    """s(V^sup): the rate for a linear top classifier."""
    if not 0 <= v_sup <= 1:
        raise UserError(f"v_sup must lie between 0 and 1, not {v_sup}.")
    return float(s(v_sup))


def general_rate(s: Callable[[Any], Any], v_sup: float, alpha: float, n_features: int) -> float:
    """s(V^sup)^(α²/(α+d)²), where densities and their Fourier transforms decay at rate α."""
    if not (0 < alpha < math.inf and n_features >= 1):
        raise UserError(
            f"alpha and n_features must be positive and finite, not {alpha} and {n_features}."
        )
    return linear_rate(s, v_sup) ** (alpha / (alpha + n_features)) ** 2
