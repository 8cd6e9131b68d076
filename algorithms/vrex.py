"""Variance risk extrapolation (Krueger et al. 2021).

Risk + w · the population variance of the domains' risks. w is 1 until step
`vrex_penalty_anneal_iters`, then λ.
"""

from torch import Tensor

from algorithms.base import Algorithm, Loss, Switch, risks
from algorithms.hyperparameters import hyper, log_uniform


class VREx(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        vrex_lambda: float = hyper(10.0, log_uniform(-1, 5))
        vrex_penalty_anneal_iters: int = hyper(500, log_uniform(0, 4), unit="steps")

    @property
    def switch(self) -> Switch:
        return Switch(self.hp.vrex_penalty_anneal_iters, 1.0, self.hp.vrex_lambda)

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        domain_risks = risks(self.domain_logits(x), y)
        penalty = domain_risks.var(correction=0)
        return domain_risks.mean() + self.switch.weight(step) * penalty, {"penalty": penalty}
