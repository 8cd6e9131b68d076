"""The smoothed AND-mask (Shahtalebi et al. 2021).

The step is on the mean of the domains' gradients, each entry weighted by the positive part of
tanh(k · (|mean of their signs| − τ) / their variance). Each tensor is divided by its mean weight.
"""

import torch
from torch import Tensor

from algorithms.base import Algorithm, Terms, risk
from algorithms.gradients import gradients, parameters_of, step_along
from algorithms.hyperparameters import hyper, log_uniform, uniform


class SANDMask(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        tau: float = hyper(0.5, uniform(0, 1), high=1)
        k: float = hyper(10.0, log_uniform(-3, 5))

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        (optimizer,) = self.optimizers
        by_domain, slopes = [], []
        for inputs, labels in zip(x, y, strict=True):
            by_domain.append(risk(self.predict(inputs), labels))
            slopes.append(gradients(by_domain[-1], parameters_of(optimizer)))
        masked = {key: self.masked_mean([each[key] for each in slopes]) for key in slopes[0]}
        step_along(masked, optimizer)
        return {"loss": torch.stack(by_domain).mean()}

    def masked_mean(self, slopes: list[Tensor]) -> Tensor:
        # Not stacked, so that the result keeps its parameter's memory layout.
        mean, votes, squares = (torch.zeros_like(slopes[0]) for _ in range(3))
        for slope in slopes:
            mean.add_(slope, alpha=1 / len(slopes))
            votes.add_(slope.sign())
        for slope in slopes:
            squares.add_((slope - mean).square_(), alpha=1 / max(len(slopes) - 1, 1))
        margin = votes.abs_().div_(len(slopes)).sub_(self.hp.tau).clamp_min_(0).mul_(self.hp.k)
        weights = margin.div_(squares.clamp_min_(1e-30)).tanh_()
        return mean.mul_(weights).div_(weights.mean() + 1e-10)
