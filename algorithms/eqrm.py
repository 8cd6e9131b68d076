"""Empirical quantile risk minimisation (Eastwood et al. 2022).

The loss is the risk for `eqrm_burnin_iters` steps. Then, with a new optimiser at `eqrm_lr`, it is a
quantile of a Gaussian kernel density estimate of the domains' risks, whose bandwidth is 1.06 ·
their standard deviation · domains^(−1/5).

A *risk* is a mean loss: `risk` takes it over all domains, and `risks` gives each domain's.
"""

import math
from statistics import NormalDist

import torch
from torch import Tensor

from algorithms.base import Algorithm, Loss, Switch, risk, risks
from algorithms.hyperparameters import hyper, log_uniform, uniform

# Each round of the search for a quantile keeps one of the grid's intervals, so the last interval
# has 4e-9 of the initial width.
_SEARCH_ROUNDS = 4
_GRID_POINTS = 128


def kde_quantile(values: Tensor, level: float) -> Tensor:
    """Return a quantile of the values' Gaussian kernel density estimate.

    The result is differentiable, including through the bandwidth.
    """
    bandwidth = 1.06 * values.std(correction=min(1, len(values) - 1)) * len(values) ** -0.2
    with torch.no_grad():
        centres = (values - values.min()) / bandwidth.clamp_min(torch.finfo(values.dtype).tiny)
        offsets = _unit_gaussian_mixture_quantile(centres, level) - centres
    # Each kernel's term equals the quantile. Weighted by the kernels' densities there, they also
    # have its gradient, by the implicit function theorem.
    return (-offsets.square() / 2).softmax(0) @ (values + bandwidth * offsets)


def _unit_gaussian_mixture_quantile(centres: Tensor, level: float) -> Tensor:
    """Return a quantile of a mixture of unit Gaussians whose lowest centre is 0.

    The grid search never reads a value on the host, so it does not wait for a GPU.
    """
    low = centres.new_full((), NormalDist().inv_cdf(level))
    width = centres.max()
    points = torch.arange(1, _GRID_POINTS, dtype=centres.dtype, device=centres.device)[:, None]
    for _ in range(_SEARCH_ROUNDS):
        width = width / _GRID_POINTS
        cumulative_probabilities = torch.special.ndtr(low + width * points - centres).mean(1)
        low = low + width * (cumulative_probabilities < level).sum()
    return low + width / 2


class EQRM(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes the default, a random search's distribution, and limits. A preset scales
        # "steps" and "rate" to suit its runs. `fractional` allows values that are not whole.
        eqrm_quantile: float = hyper(0.75, uniform(0.5, 0.99), low=0.0001, high=0.9999)
        eqrm_burnin_iters: int = hyper(2500, log_uniform(2.5, 3.5), unit="steps", fractional=True)
        eqrm_lr: float = hyper(1e-6, log_uniform(-7, -5), unit="rate")

    @property
    def switch(self) -> Switch:
        """The step at which the burn-in ends, and the base class calls `restart_optimizers`."""
        return Switch(math.ceil(self.hp.eqrm_burnin_iters))

    def restart_optimizers(self) -> None:
        self.optimizers = [self.adam(self.parameters(), lr=self.hp.eqrm_lr)]

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the loss on a [domain, batch, ...] batch, and no further terms to log."""
        logits = self.domain_logits(x)
        if step < self.switch.step:
            return risk(logits, y), {}
        return kde_quantile(risks(logits, y), self.hp.eqrm_quantile), {}
