"""Empirical risk minimisation (Vapnik 1998): the mean of the domains' cross-entropies."""

from torch import Tensor

from algorithms.base import Algorithm, Loss, risk


class ERM(Algorithm):
    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        return risk(self.domain_logits(x), y), {}
