"""Domain-adversarial neural networks (Ganin et al. 2016).

A discriminator predicts the domain from the features, with cross-entropy D. It takes
`d_steps_per_g_step` steps on D + `grad_penalty` · the mean squared norm of its input gradient; then
the model takes one on risk − λ · D. As in DomainBed, alternating steps replace the paper's gradient
reversal, each counts as one of the run's steps, and λ is constant.

The *risk* is the mean loss on the labels, and λ is `lambda_`. As in a GAN, `d` in a
hyperparameter's name is the discriminator, and `g` is the model: its featurizer, or backbone, and
its head. Those that begin with `mlp_` shape the discriminator.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from algorithms.base import Algorithm, Task, Terms, risk
from algorithms.hyperparameters import (
    hyper,
    learning_rate_field,
    log_uniform,
    one_of,
    weight_decay_field,
)
from algorithms.networks import build_discriminator, domain_losses


class DANN(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # `hyper` takes a default and a search range. `log_uniform` takes exponents, of 10 by
        # default.
        lambda_: float = hyper(1.0, log_uniform(-2, 2))
        grad_penalty: float = hyper(0.0, log_uniform(-2, 1))
        d_steps_per_g_step: int = hyper(1, log_uniform(0, 3, base=2), low=1)
        lr_d: float = learning_rate_field()
        weight_decay_d: float = hyper(0.0, log_uniform(-6, -2))
        # Unless it is set itself, a hyperparameter copies the value of the one that it `follows`.
        lr_g: float = learning_rate_field(follows="lr")
        weight_decay_g: float = weight_decay_field(follows="weight_decay")
        beta1: float = hyper(0.5, one_of(0.0, 0.5), high=0.999)  # Adam's, for both networks
        mlp_width: int = hyper(256, log_uniform(6, 10, base=2), low=1)
        mlp_depth: int = hyper(3, one_of(3, 4, 5), low=2)
        mlp_dropout: float = hyper(0.0, one_of(0.0, 0.1, 0.5), high=0.99)

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        self.discriminator = build_discriminator(task.n_features, task.n_domains, self.hp)

    def make_optimizers(self) -> list[Optimizer]:
        model_parameters = dict.fromkeys([*self.featurizer.parameters(), *self.head.parameters()])
        discriminator_parameters = [
            parameter for parameter in self.parameters() if parameter not in model_parameters
        ]
        hp = self.hp
        betas = (self.hp.beta1, 0.9)
        # These may be a subclass of float, and a checkpoint can hold only plain floats.
        lr_g = float(hp.lr_g)
        weight_decay_g = float(hp.weight_decay_g)
        return [
            self.adam(list(model_parameters), betas=betas, lr=lr_g, weight_decay=weight_decay_g),
            self.adam(
                discriminator_parameters, betas=betas, lr=hp.lr_d, weight_decay=hp.weight_decay_d
            ),
        ]

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """Step one of the two networks on inputs [domain, batch, ...], and return terms to log."""
        model_optimizer, discriminator_optimizer = self.optimizers
        is_models_turn = (step + 1) % (self.hp.d_steps_per_g_step + 1) == 0
        is_penalised = not is_models_turn and self.hp.grad_penalty > 0
        with torch.set_grad_enabled(is_models_turn):
            features = self.domain_features(x)
        inputs = self.discriminator_input(features, y)
        if is_penalised:
            inputs.requires_grad_()
        losses = domain_losses(self.discriminator(inputs))
        domain_loss = self.reduce_losses(losses, y)
        total = risk(self.classify(features), y) - self.hp.lambda_ * domain_loss
        if is_models_turn:
            self.descend(total, model_optimizer)  # One backward pass and one optimiser step.
        elif is_penalised:
            (input_grads,) = torch.autograd.grad(losses.sum(), inputs, create_graph=True)
            penalty = input_grads.square().sum(-1).mean()
            self.descend(domain_loss + self.hp.grad_penalty * penalty, discriminator_optimizer)
        else:
            self.descend(domain_loss, discriminator_optimizer)
        return {"loss": total, "domain_loss": domain_loss}

    def discriminator_input(self, features: Tensor, y: Tensor) -> Tensor:
        """Return the discriminator's input. CDANN overrides this to add the class."""
        return features

    def reduce_losses(self, losses: Tensor, y: Tensor) -> Tensor:
        """Reduce the discriminator's losses [domain, batch] to one number."""
        return losses.mean()
