"""The AND-mask (Parascandolo et al. 2021).

The step is on the mean of the domains' gradients, keeping an entry only where the absolute mean
of their signs is at least τ. Each tensor is divided by the share of its entries that are kept.
"""

import math

import torch
from torch import Tensor

from algorithms.base import Algorithm, Terms, risk
from algorithms.gradients import Gradients, accumulate, gradients, parameters_of, step_along
from algorithms.hyperparameters import hyper, uniform


class ANDMask(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        tau: float = hyper(1.0, uniform(0.5, 1), high=1)

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        (optimizer,) = self.optimizers
        parameters, by_domain = parameters_of(optimizer), []
        sums: Gradients = {}
        votes: Gradients = {}
        for inputs, labels in zip(x, y, strict=True):
            by_domain.append(risk(self.predict(inputs), labels))
            slopes = gradients(by_domain[-1], parameters)
            signs = torch._foreach_sign(list(slopes.values()))
            accumulate(votes, dict(zip(slopes, signs, strict=True)))
            accumulate(sums, slopes)
        # In whole votes, since a rounded mean could fall just short of τ.
        majority = math.ceil(self.hp.tau * len(x) - 1e-9)
        for parameter, slope in sums.items():
            kept = votes[parameter].abs_().ge_(majority)
            slope.mul_(kept).mul_(kept.numel() / len(x) / kept.sum().clamp_min(1))
        step_along(sums, optimizer)
        return {"loss": torch.stack(by_domain).mean()}
