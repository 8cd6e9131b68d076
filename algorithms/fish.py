"""Gradient matching by Fish (Shi et al. 2022).

From θ, one step on each domain in turn leads to θ′; then θ += `meta_lr` · (θ′ − θ). As in
DomainBed, the steps are Adam's, whose state is kept between updates, and their order is fixed.
"""

import torch
from torch import Tensor

from algorithms.base import Algorithm, Terms, risk
from algorithms.gradients import clone_tensors, trainable_parameters
from algorithms.hyperparameters import hyper, one_of


class Fish(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes the default, and the choices of a random search.
        meta_lr: float = hyper(0.5, one_of(0.05, 0.1, 0.5))

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """Take one update on a [domain, batch, ...] batch, and return the terms to log."""
        parameters = trainable_parameters(*self.optimizers)
        initial_weights = clone_tensors(parameters)
        domain_risks = []
        for inputs, labels in zip(x, y, strict=True):
            # A risk is a mean loss, and `descend` takes one optimiser step on it.
            domain_risks.append(risk(self.predict(inputs), labels))
            self.descend(domain_risks[-1], *self.optimizers)
        with torch.no_grad():
            torch._foreach_lerp_(parameters, initial_weights, 1 - self.hp.meta_lr)
        return {"loss": torch.stack(domain_risks).mean()}
