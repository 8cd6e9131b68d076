"""Spectral decoupling (Pezeshki et al. 2021): risk + λ · the mean squared logit.

The *risk* is the mean loss over all domains, and λ is `sd_reg`.
"""

from torch import Tensor

from algorithms.base import Algorithm, Loss, risk
from algorithms.hyperparameters import hyper, log_uniform


class SD(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes the default and a random search's distribution, here from 10⁻⁵ to 10⁻¹.
        sd_reg: float = hyper(0.1, log_uniform(-5, -1))

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the loss on a [domain, batch, ...] batch, and the terms to log."""
        logits = self.domain_logits(x)
        penalty = logits.square().mean()
        return risk(logits, y) + self.hp.sd_reg * penalty, {"penalty": penalty}
