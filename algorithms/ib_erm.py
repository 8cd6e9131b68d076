"""ERM with an information bottleneck (Ahuja et al. 2021).

Risk + w · the mean over domains and features of a feature's variance, which stands in for its
entropy. w is 0 until step `ib_penalty_anneal_iters`, then λ.
"""

from torch import Tensor

from algorithms.base import Algorithm, Loss, Switch, risk
from algorithms.hyperparameters import hyper, log_uniform


class IB_ERM(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        ib_lambda: float = hyper(100.0, log_uniform(-1, 5))
        ib_penalty_anneal_iters: int = hyper(500, log_uniform(0, 4), unit="steps")

    @property
    def switch(self) -> Switch:
        return Switch(self.hp.ib_penalty_anneal_iters, 0.0, self.hp.ib_lambda)

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        features = self.domain_features(x)
        penalty = features.var(1).mean()
        total = risk(self.classify(features), y) + self.switch.weight(step) * penalty
        return total, {"penalty": penalty}
