"""Variance risk extrapolation (Krueger et al. 2021).

Risk + w · the population variance of the domains' risks. w is 1 until step
`vrex_penalty_anneal_iters`, then `vrex_lambda`. A domain's *risk* is its mean loss.
"""

from torch import Tensor

from algorithms.base import Algorithm, Loss, Switch, risks
from algorithms.hyperparameters import hyper, log_uniform


class VREx(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes a default and a search range. `log_uniform` takes exponents of 10.
        vrex_lambda: float = hyper(10.0, log_uniform(-1, 5))
        # A preset scales a value whose unit is "steps" to the length of its runs.
        vrex_penalty_anneal_iters: int = hyper(500, log_uniform(0, 4), unit="steps")

    @property
    def switch(self) -> Switch:
        """The step at which w changes and the optimisers restart, and w before and after it."""
        return Switch(self.hp.vrex_penalty_anneal_iters, 1.0, self.hp.vrex_lambda)

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the loss of inputs [domain, batch, ...], and the terms to log."""
        domain_risks = risks(self.domain_logits(x), y)
        penalty = domain_risks.var(correction=0)
        return domain_risks.mean() + self.switch.weight(step) * penalty, {"penalty": penalty}
