"""Spectral decoupling (Pezeshki et al. 2021): risk + λ · the mean squared logit."""

from torch import Tensor

from algorithms.base import Algorithm, Loss, risk
from algorithms.hyperparameters import hyper, log_uniform


class SD(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        sd_reg: float = hyper(0.1, log_uniform(-5, -1))

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        logits = self.domain_logits(x)
        penalty = logits.square().mean()
        return risk(logits, y) + self.hp.sd_reg * penalty, {"penalty": penalty}
