"""Invariant risk minimisation (Arjovsky et al. 2019).

Risk + w · the squared gradient of each domain's risk at a dummy scale of 1. As in DomainBed, the
square is the product of the gradients on even and odd rows: unbiased, and so at times negative.
"""

from torch import Tensor

from algorithms.base import Algorithm, Loss, Switch, risk
from algorithms.hyperparameters import hyper, log_uniform


def irm_penalty(logits: Tensor, y: Tensor) -> Tensor:
    """Return the penalty, from each sample's gradient with respect to a scale on the logits."""
    if y.is_floating_point():
        grads = 2 * (logits[..., 0] - y) * logits[..., 0]
    else:
        grads = (logits.softmax(-1) * logits).sum(-1) - logits.gather(-1, y[..., None])[..., 0]
    return (grads[:, ::2].mean(1) * grads[:, 1::2].mean(1)).mean()


class IRM(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        irm_lambda: float = hyper(100.0, log_uniform(-1, 5))
        irm_penalty_anneal_iters: int = hyper(500, log_uniform(0, 4), unit="steps")

    @property
    def switch(self) -> Switch:
        return Switch(self.hp.irm_penalty_anneal_iters, 1.0, self.hp.irm_lambda)

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        logits = self.domain_logits(x)
        penalty = irm_penalty(logits, y)
        return risk(logits, y) + self.switch.weight(step) * penalty, {"penalty": penalty}
