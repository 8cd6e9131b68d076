"""Empirical risk minimisation (Vapnik 1998): the mean of the domains' cross-entropies."""

from torch import Tensor

from algorithms.base import Algorithm, Loss, risk


class ERM(Algorithm):
    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the mean loss (the risk) of a [domain, batch, ...] batch, and no terms to log."""
        return risk(self.domain_logits(x), y), {}
