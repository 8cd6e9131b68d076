"""The AND-mask (Parascandolo et al. 2021).

The update is the mean of the domains' gradients, keeping an entry only where the absolute mean of
their signs is at least τ. Each tensor is divided by the fraction of its entries that are kept.
"""

import math

import torch
from torch import Tensor

from algorithms.base import Algorithm, Terms, risk
from algorithms.gradients import (
    Gradients,
    accumulate,
    gradients,
    step_with_gradients,
    trainable_parameters,
)
from algorithms.hyperparameters import hyper, uniform


class ANDMask(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes the default, the random search's distribution, and `high`, an upper limit.
        tau: float = hyper(1.0, uniform(0.5, 1), high=1)

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """Take one step on a [domain, batch, ...] batch, and return the terms to log."""
        (optimizer,) = self.optimizers
        parameters = trainable_parameters(optimizer)
        domain_risks = []
        gradient_sums: Gradients = {}
        sign_sums: Gradients = {}
        for inputs, labels in zip(x, y, strict=True):
            # A risk is a domain's mean loss.
            domain_risks.append(risk(self.predict(inputs), labels))
            grads = gradients(domain_risks[-1], parameters)
            signs = torch._foreach_sign(list(grads.values()))
            accumulate(sign_sums, dict(zip(grads, signs, strict=True)))
            accumulate(gradient_sums, grads)
        # Each domain's sign is a vote of ±1. Count whole votes, because a floating-point mean could
        # fall just short of τ.
        min_votes = math.ceil(self.hp.tau * len(x) - 1e-9)
        for parameter, grad in gradient_sums.items():
            kept = sign_sums[parameter].abs_().ge_(min_votes)
            grad.mul_(kept).mul_(kept.numel() / len(x) / kept.sum().clamp_min(1))
        step_with_gradients(gradient_sums, optimizer)
        return {"loss": torch.stack(domain_risks).mean()}
