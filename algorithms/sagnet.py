"""Style-agnostic networks (Nam et al. 2021).

Three steps: the model's, on features whose style is mixed with another sample's; a style head's,
on features whose content is another sample's; and the featurizer's, on w · that head's
cross-entropy against the uniform distribution. As in DomainBed, style is the mean and variance
across a sample's pooled features; the paper takes them over each channel of an early layer.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from algorithms.base import Algorithm, Task, Terms, risk
from algorithms.hyperparameters import hyper, log_uniform

_EPSILON = 1e-5


def _content_and_style(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return each sample's standardised features (content), and their variance and mean (style)."""
    style = torch.stack(torch.var_mean(features, 1, keepdim=True), 1)
    variance, mean = style.unbind(1)
    return (features - mean) * (variance + _EPSILON).rsqrt(), style


def _apply_style(content: Tensor, style: Tensor) -> Tensor:
    """Give standardised features the variance and mean that `style` holds."""
    variance, mean = style.unbind(1)
    return content * (variance + _EPSILON).sqrt() + mean


def _shuffle(rows: Tensor) -> Tensor:
    return rows.index_select(0, torch.randperm(len(rows), device=rows.device))


class SagNet(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        # This is w, the adversarial loss's weight. `hyper` takes a default and a search range.
        sag_w_adv: float = hyper(0.1, log_uniform(-2, 1))

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        self.style_head = nn.Linear(task.n_features, task.n_classes)

    def make_optimizers(self) -> list[Optimizer]:
        model_parameters = [*self.featurizer.parameters(), *self.head.parameters()]
        return [self.adam(model_parameters), self.adam(self.style_head.parameters())]

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """Take the three steps, and return the terms to log. `x` is [domain, batch, ...].

        `risk` is the mean loss, and `descend` takes one gradient step with the given optimiser.
        """
        model_optimizer, style_optimizer = self.optimizers
        x = x.flatten(0, 1)
        content, style = _content_and_style(self.features(x))
        mixed_style = _shuffle(style).lerp(style, torch.rand_like(style[:, :1]))
        loss = risk(self.classify(_apply_style(content, mixed_style)), y)
        self.descend(loss, model_optimizer)

        # The style head's step leaves the featurizer alone, so one pass serves the last two steps.
        content, style = _content_and_style(self.features(x))
        with_other_content = _apply_style(_shuffle(content.detach()), style)
        style_loss = risk(self.style_head(with_other_content.detach()), y)
        self.descend(style_loss, style_optimizer)
        penalty = -self.style_head(with_other_content).log_softmax(1).mean()
        self.descend(self.hp.sag_w_adv * penalty, model_optimizer)
        return {"loss": loss, "style_loss": style_loss, "penalty": penalty}
