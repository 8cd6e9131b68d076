"""Uniform risk minimisation (Krishnamachari, Ng and Foo 2024).

The features pass through tanh, a sigmoid or a ReLU. The model steps on risk + λ · a discriminator's
loss if they were uniform noise. Then the discriminator steps on its loss on such noise + λ · its
loss on the features.

The *risk* is the mean loss on the labels, and λ is `urm_adv_lambda`. The *featurizer* is the
backbone, which DomainBed's hyperparameter names call the generator.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from algorithms.base import Algorithm, Task, Terms, risk
from algorithms.hyperparameters import MNIST, hyper, log_uniform, one_of, uniform
from algorithms.networks import build_mlp

_DISCRIMINATOR_WIDTH = 100
# Each activation, with the lower bound of its uniform noise. The upper bound is 1.
_ACTIVATIONS = {"tanh": (torch.tanh, -1), "relu": (torch.relu, 0), "sigmoid": (torch.sigmoid, 0)}
# On the MNIST data sets, DomainBed has another default and search range.
_LR_BY_DATASET = {MNIST: (1e-3, log_uniform(-5.5, -3.5))}


class URM(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes a default and a search range. `log_uniform` takes exponents of 10.
        urm_adv_lambda: float = hyper(0.1, uniform(0, 0.2))
        urm_generator_output: str = hyper(
            "tanh", one_of("tanh", "relu"), choices=tuple(_ACTIVATIONS)
        )
        urm_discriminator_hidden_layers: int = hyper(1, one_of(1, 2, 3))
        urm_discriminator_label_smoothing: float = hyper(0.0, high=1)
        # A preset scales a value whose unit is "rate" to suit its network.
        urm_discriminator_lr: float = hyper(
            5e-5, log_uniform(-6, -4.5), unit="rate", datasets=_LR_BY_DATASET
        )

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        # As in DomainBed, the hyperparameter does not count the first hidden layer.
        hidden = [_DISCRIMINATOR_WIDTH] * (self.hp.urm_discriminator_hidden_layers + 1)
        self.discriminator = build_mlp(task.n_features, *hidden, 1, activation=nn.LeakyReLU)
        self.activation, self.noise_minimum = _ACTIVATIONS[self.hp.urm_generator_output]

    def make_optimizers(self) -> list[Optimizer]:
        return [
            self.adam([*self.featurizer.parameters(), *self.head.parameters()]),
            self.adam(self.discriminator.parameters(), lr=self.hp.urm_discriminator_lr),
        ]

    def features(self, x: Tensor) -> Tensor:
        return self.activation(self.featurizer(x))

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """Take one step on inputs [domain, batch, ...], and return the terms to log."""
        (model_optimizer, discriminator_optimizer) = self.optimizers
        weight = self.hp.urm_adv_lambda
        features = self.features(x.flatten(0, 1))
        penalty = self.discriminator_loss(features, is_noise=True)
        total = risk(self.classify(features), y) + weight * penalty
        self.descend(total, model_optimizer)  # This is one backward pass and one optimiser step.

        noise = self.noise_minimum + (1 - self.noise_minimum) * torch.rand_like(features)
        smoothing = self.hp.urm_discriminator_label_smoothing
        noise_loss = self.discriminator_loss(noise, True, smoothing)
        discriminator_loss = noise_loss + weight * self.discriminator_loss(
            features.detach(), False, smoothing
        )
        self.descend(discriminator_loss, discriminator_optimizer)
        return {"loss": total, "penalty": penalty, "discriminator_loss": discriminator_loss}

    def discriminator_loss(self, rows: Tensor, is_noise: bool, max_smoothing: float = 0) -> Tensor:
        """Return the discriminator's cross-entropy, with a random amount of label smoothing."""
        logits = self.discriminator(rows)[:, 0]
        lowest_label = 1 - max_smoothing if is_noise else 0
        labels = lowest_label + max_smoothing * torch.rand_like(logits)
        return nn.functional.binary_cross_entropy_with_logits(logits, labels)
