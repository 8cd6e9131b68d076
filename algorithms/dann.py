"""Domain-adversarial neural networks (Ganin et al. 2016).

A discriminator tells the domain from the features, with cross-entropy D. It takes
`d_steps_per_g_step` steps on D + `grad_penalty` · the mean squared norm of its input gradient;
then the model takes one on risk − λ · D. As in DomainBed, the turns replace the paper's reversed
gradient, each counts as one of the run's steps, and λ is constant.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from algorithms.base import Algorithm, Task, Terms, risk
from algorithms.hyperparameters import hyper, log_uniform
from algorithms.networks import three_layers

_WIDTH, _BETAS = 256, (0.5, 0.9)


class DANN(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        lambda_: float = hyper(1.0, log_uniform(-2, 2))
        grad_penalty: float = hyper(0.0, log_uniform(-2, 1))
        d_steps_per_g_step: int = hyper(1, log_uniform(0, 3, base=2), low=1)
        lr_d: float = hyper(5e-5, log_uniform(-5, -3.5), unit="rate")
        weight_decay_d: float = hyper(0.0, log_uniform(-6, -2))

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        self.discriminator = three_layers(task.n_features, _WIDTH, task.n_domains)

    def make_optimizers(self) -> list[Optimizer]:
        model = dict.fromkeys([*self.featurizer.parameters(), *self.head.parameters()])
        rest = [parameter for parameter in self.parameters() if parameter not in model]
        return [
            self.adam(list(model), betas=_BETAS),
            self.adam(rest, betas=_BETAS, lr=self.hp.lr_d, weight_decay=self.hp.weight_decay_d),
        ]

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        for_model, for_discriminator = self.optimizers
        is_models_turn = (step + 1) % (self.hp.d_steps_per_g_step + 1) == 0
        is_penalised = not is_models_turn and self.hp.grad_penalty > 0
        with torch.set_grad_enabled(is_models_turn):
            features = self.domain_features(x)
        shown = self.shown_to_discriminator(features, y)
        if is_penalised:
            shown.requires_grad_()
        # Domain e's samples have the label e.
        losses = -self.discriminator(shown).log_softmax(-1).diagonal(dim1=0, dim2=2).T
        domain_loss = self.pooled(losses, y)
        total = risk(self.classify(features), y) - self.hp.lambda_ * domain_loss
        if is_models_turn:
            self.descend(total, for_model)
        elif is_penalised:
            (slopes,) = torch.autograd.grad(losses.sum(), shown, create_graph=True)
            penalty = slopes.square().sum(-1).mean()
            self.descend(domain_loss + self.hp.grad_penalty * penalty, for_discriminator)
        else:
            self.descend(domain_loss, for_discriminator)
        return {"loss": total, "domain_loss": domain_loss}

    def shown_to_discriminator(self, features: Tensor, y: Tensor) -> Tensor:
        return features

    def pooled(self, losses: Tensor, y: Tensor) -> Tensor:
        return losses.mean()
