"""IRM with an information bottleneck (Ahuja et al. 2021).

Risk + IRM's penalty + IB_ERM's penalty. Each penalty has its own weight and annealing step.
"""

from torch import Tensor

from algorithms.base import Loss, Terms, risk
from algorithms.ib_erm import IB_ERM
from algorithms.irm import IRM, irm_penalty


class IB_IRM(IRM):
    class Hyperparameters(IB_ERM.Hyperparameters, IRM.Hyperparameters):
        pass

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        if step == self.hp.ib_penalty_anneal_iters:
            self.restart_optimizers()
        return super().update(x, y, step)

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        features = self.domain_features(x)
        logits = self.classify(features)
        penalty = irm_penalty(logits, y)
        variance = features.var(1).mean()
        weight = self.hp.ib_lambda if step >= self.hp.ib_penalty_anneal_iters else 0
        total = risk(logits, y) + self.switch.weight(step) * penalty + weight * variance
        return total, {"penalty": penalty, "variance": variance}
