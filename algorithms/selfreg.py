"""Self-supervised contrastive regularisation (Kim et al. 2021).

Risk + min(risk, 1) · a pull of each sample's logits towards those of its class, and 0.3 × a pull
of its features towards their projections. With l ~ Beta(0.5, 0.5), a pull is l × the mean squared
distance to one random partner + (1 − l) × that to its l-mixture with a second.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from algorithms.base import Algorithm, Loss, Task, risk
from algorithms.mixup import draw_mixing_weights

_FEATURE_PULL_WEIGHT = 0.3
# As in DomainBed, the projection's hidden layers are twice as wide as the features, except for a
# ResNet-50's.
_RESNET50_N_FEATURES = 2048


def permutation_within_classes(y: Tensor) -> Tensor:
    """Return a random permutation that maps each sample to one of its own class."""
    shuffled = torch.randperm(len(y), device=y.device)
    by_class = shuffled[y[shuffled].argsort(stable=True)]
    return torch.empty_like(y).scatter_(0, y.argsort(stable=True), by_class)


class SelfReg(Algorithm):
    # These attributes are left out of a candidate's stored weights.
    training_only = ("projection",)

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        width = task.n_features
        hidden = width if width == _RESNET50_N_FEATURES else 2 * width
        layers: list[nn.Module] = []
        for n_inputs, n_outputs in pairwise((width, hidden, hidden, width)):
            layers += [nn.Linear(n_inputs, n_outputs), nn.BatchNorm1d(n_outputs), nn.ReLU()]
        self.projection = nn.Sequential(*layers[:-1])

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """Return the risk, or mean loss, plus the pulls. `x` is [domain, batch, ...]."""
        features = self.features(x.flatten(0, 1))
        y = y.flatten()
        logits = self.classify(features)
        (mixing_weight,) = draw_mixing_weights(0.5, 1)  # This is l.
        partners = [permutation_within_classes(y) for _ in range(2)]

        def pull(anchors: Tensor, partner_values: Tensor) -> Tensor:
            """Return the mixed squared distance from each anchor to its same-class partners."""
            first, second = (partner_values.index_select(0, each) for each in partners)
            mixed = second.lerp(first, mixing_weight)
            return (
                mixing_weight * (anchors - first).square().mean()
                + (1 - mixing_weight) * (anchors - mixed).square().mean()
            )

        loss = risk(logits, y)
        logit_pull = pull(logits, logits)
        penalty = logit_pull + _FEATURE_PULL_WEIGHT * pull(features, self.projection(features))
        return loss + loss.detach().clamp_max(1) * penalty, {"penalty": penalty}
