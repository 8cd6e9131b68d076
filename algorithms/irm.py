"""Invariant risk minimisation (Arjovsky et al. 2019).

Risk + w · the squared gradient of each domain's risk at a dummy scale of 1. As in DomainBed, the
square is the product of the gradients on even and odd rows: unbiased, and so at times negative.

A domain's *risk* is its mean loss. w is 1 until step `irm_penalty_anneal_iters`, then `irm_lambda`.
"""

from torch import Tensor

from algorithms.base import Algorithm, Loss, Switch, risk
from algorithms.hyperparameters import hyper, log_uniform


def irm_penalty(logits: Tensor, y: Tensor) -> Tensor:
    """Return the penalty, from each sample's gradient with respect to a scale on the logits.

    `logits` is [domain, batch, class]. Float labels `y` mean regression, with the squared error.
    """
    if y.is_floating_point():
        grads = 2 * (logits[..., 0] - y) * logits[..., 0]
    else:
        grads = (logits.softmax(-1) * logits).sum(-1) - logits.gather(-1, y[..., None])[..., 0]
    return (grads[:, ::2].mean(1) * grads[:, 1::2].mean(1)).mean()


class IRM(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes a default and a search range. `log_uniform` takes exponents of 10.
        irm_lambda: float = hyper(100.0, log_uniform(-1, 5))
        # A preset scales a value whose unit is "steps" to the length of its runs.
        irm_penalty_anneal_iters: int = hyper(500, log_uniform(0, 4), unit="steps")

    @property
    def switch(self) -> Switch:
        """The step at which w changes and the optimisers restart, and w before and after it."""
        return Switch(self.hp.irm_penalty_anneal_iters, 1.0, self.hp.irm_lambda)

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the loss of inputs [domain, batch, ...], and the terms to log."""
        logits = self.domain_logits(x)
        penalty = irm_penalty(logits, y)
        return risk(logits, y) + self.switch.weight(step) * penalty, {"penalty": penalty}
