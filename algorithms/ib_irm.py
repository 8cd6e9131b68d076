"""IRM with an information bottleneck (Ahuja et al. 2021).

Risk + IRM's penalty + IB_ERM's penalty. Each penalty has its own weight and annealing step.
IB_ERM's penalty is the mean variance of a feature within a domain. Its weight is 0 until step
`ib_penalty_anneal_iters`, and then `ib_lambda`. `switch` gives the weight of IRM's at each step.
"""

from torch import Tensor

from algorithms.base import Loss, Terms, risk
from algorithms.ib_erm import IB_ERM
from algorithms.irm import IRM, irm_penalty


class IB_IRM(IRM):
    class Hyperparameters(IB_ERM.Hyperparameters, IRM.Hyperparameters):
        pass

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """Take a training step, with new optimisers if the variance penalty starts at this one."""
        if step == self.hp.ib_penalty_anneal_iters:
            self.restart_optimizers()
        return super().update(x, y, step)

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the total loss, and the terms to log. `x` is [domain, batch, ...]."""
        features = self.domain_features(x)
        logits = self.classify(features)
        penalty = irm_penalty(logits, y)
        variance = features.var(1).mean()
        variance_weight = self.hp.ib_lambda if step >= self.hp.ib_penalty_anneal_iters else 0
        total = risk(logits, y) + self.switch.weight(step) * penalty + variance_weight * variance
        return total, {"penalty": penalty, "variance": variance}
