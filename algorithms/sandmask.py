"""The smoothed AND-mask (Shahtalebi et al. 2021).

The update is the mean of the domains' gradients, each entry weighted by the positive part of
tanh(k · (|mean of their signs| − τ) / their variance). Each tensor is divided by its mean weight.
"""

import torch
from torch import Tensor

from algorithms.base import Algorithm, Terms, risk
from algorithms.gradients import gradients, step_with_gradients, trainable_parameters
from algorithms.hyperparameters import hyper, log_uniform, uniform


class SANDMask(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes the default, the random search's distribution, and `high`, an upper limit.
        tau: float = hyper(0.5, uniform(0, 1), high=1)
        k: float = hyper(10.0, log_uniform(-3, 5))  # The search draws from 10⁻³ to 10⁵.

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """Take one step on a [domain, batch, ...] batch, and return the terms to log."""
        (optimizer,) = self.optimizers
        domain_risks, grads_by_domain = [], []
        for inputs, labels in zip(x, y, strict=True):
            # A risk is a domain's mean loss.
            domain_risks.append(risk(self.predict(inputs), labels))
            grads_by_domain.append(gradients(domain_risks[-1], trainable_parameters(optimizer)))
        masked = {
            p: self.masked_mean([each[p] for each in grads_by_domain]) for p in grads_by_domain[0]
        }
        step_with_gradients(masked, optimizer)
        return {"loss": torch.stack(domain_risks).mean()}

    def masked_mean(self, grads: list[Tensor]) -> Tensor:
        """Return the domains' mean gradient for one parameter, weighted by the soft mask."""
        # The gradients are not stacked, so that the result keeps its parameter's memory layout.
        mean, sign_sums, variance = (torch.zeros_like(grads[0]) for _ in range(3))
        for grad in grads:
            mean.add_(grad, alpha=1 / len(grads))
            sign_sums.add_(grad.sign())
        for grad in grads:
            variance.add_((grad - mean).square_(), alpha=1 / max(len(grads) - 1, 1))
        agreement = (
            sign_sums.abs_().div_(len(grads)).sub_(self.hp.tau).clamp_min_(0).mul_(self.hp.k)
        )
        weights = agreement.div_(variance.clamp_min_(1e-30)).tanh_()
        return mean.mul_(weights).div_(weights.mean() + 1e-10)
