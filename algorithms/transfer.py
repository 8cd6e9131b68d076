"""Transferability (Zhang, Zhao, Yu and Poupart 2021).

Each update takes a step on the risk, and then a step of the featurizer on λ · the gap between the
domains' highest and lowest risks under an adversary's head. For the next update, the adversary
starts from the model's head and takes `d_steps_per_g` steps of gradient ascent on the gap, staying
within δ of that head.

A *risk* is a mean loss. The *featurizer* maps inputs to features, and a *head* is a linear
classifier on them. λ is `t_lambda`, δ is `delta`, and `lr_d` is the adversary's learning rate.
"""

from typing import Any

import torch
from torch import Tensor, nn

from algorithms.base import Algorithm, Task, Terms, risk, risks
from algorithms.hyperparameters import hyper, log_uniform, one_of, uniform


class Transfer(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes the default and a random search's distribution. A preset scales a "rate".
        t_lambda: float = hyper(1.0, log_uniform(-2, 1))
        delta: float = hyper(2.0, uniform(0.1, 3))
        d_steps_per_g: int = hyper(10, one_of(1, 2, 5))
        lr_d: float = hyper(1e-3, log_uniform(-4.5, -2.5), unit="rate")

    adversary: Tensor  # [class, feature + 1], with the bias last

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        self.register_buffer("adversary", self.head_with_bias_column())

    def head_with_bias_column(self) -> Tensor:
        """Return the head's detached weights, with the bias as a last column."""
        return torch.cat([self.head.weight, self.head.bias[:, None]], 1).detach()

    def gap(self, head: Tensor, features: Tensor, y: Tensor) -> Tensor:
        """Return the highest domain risk minus the lowest, under the given linear head."""
        domain_risks = risks(nn.functional.pad(features, (0, 1), value=1.0) @ head.T, y)
        return domain_risks.amax() - domain_risks.amin()

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """Take one update on a [domain, batch, ...] batch, and return the terms to log."""
        loss = risk(self.domain_logits(x), y)
        # `descend` takes one optimiser step on a loss.
        self.descend(loss, *self.optimizers)
        gap = self.gap(self.adversary, self.domain_features(x), y)
        self.descend(self.hp.t_lambda * gap, *self.optimizers)

        with torch.no_grad():
            features = self.domain_features(x)
        head = self.head_with_bias_column()
        offset = torch.zeros_like(head)
        for _ in range(self.hp.d_steps_per_g):
            perturbed_head = (head + offset).requires_grad_()
            (grad,) = torch.autograd.grad(self.gap(perturbed_head, features, y), perturbed_head)
            offset.add_(grad, alpha=self.hp.lr_d * self.hp.t_lambda)
            offset.mul_((self.hp.delta / offset.norm().clamp_min(1e-30)).clamp_max(1))
        self.adversary = head + offset
        return {"loss": loss, "gap": gap}
