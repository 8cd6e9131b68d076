"""Mutual information regularisation with an oracle (Cha et al. 2022).

Risk + λ · the sum over the stem and the stages of the mean of ((z − z₀)²/σ² + log σ²)/2. z is
their feature map, and z₀ that of a frozen copy of the pretrained network. Each channel's σ² is a
softplus, which starts at 0.1 and is learned at ten times the learning rate.

The *oracle* is that frozen copy. The *risk* is the mean loss over all domains. The *featurizer* is
the backbone: its *stem* is its first layers, and its *stages* are up to four stretches of blocks.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from algorithms import (
    Algorithm,
    FrozenCopy,
    Loss,
    Task,
    feature_maps,
    hyper,
    one_of,
    risk,
    stage_widths,
)

_INITIAL_VARIANCE = 0.1
_VARIANCE_LR_FACTOR = 10


class MIRO(Algorithm):
    class Hyperparameters(Algorithm.Hyperparameters):
        miro_lambda: float = hyper(0.1, one_of(1.0, 0.1, 0.01, 0.001))  # λ; default, then search

    needs_feature_maps = True
    training_only = ("raw_variances",)  # A candidate is saved without these.
    revision = 2  # It rises when the behaviour changes, so that old runs are not reused.

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        self.pretrained = FrozenCopy(featurizer)
        initial_raw_variance = math.log(math.expm1(_INITIAL_VARIANCE))
        widths = stage_widths(featurizer, task, with_stem=True)
        # These are each channel's σ² before the softplus.
        self.raw_variances = nn.ParameterList(
            torch.full((width,), initial_raw_variance) for width in widths
        )

    def make_optimizers(self) -> list[Optimizer]:
        model_group = {"params": [*self.featurizer.parameters(), *self.head.parameters()]}
        variance_group = {
            "params": list(self.raw_variances),
            "lr": _VARIANCE_LR_FACTOR * self.hp.lr,
        }
        return [self.adam([model_group, variance_group])]

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        with (
            feature_maps(self.featurizer, with_stem=True) as maps,
            feature_maps(self.pretrained, with_stem=True) as originals,
        ):
            logits = self.domain_logits(x)
            self.pretrained(x.flatten(0, 1))
        penalty = x.new_zeros(())
        for current, original, raw in zip(maps, originals, self.raw_variances, strict=True):
            variance = nn.functional.softplus(raw)
            squares = (current - original).square().mean((0, *range(2, current.ndim)))
            penalty = penalty + (squares / variance + variance.log()).mean() / 2
        return risk(logits, y) + self.hp.miro_lambda * penalty, {"penalty": penalty}
