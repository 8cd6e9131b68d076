"""Adaptive risk minimisation, in its contextual form (Zhang et al. 2021).

The risk of a model whose input is joined by a context network's output, averaged over a group of
8 samples of one domain: one more channel for images, 64 more entries for embeddings. The context
network has no batch norm, which would mix domains and leave statistics that can't be averaged.
"""

from typing import Any

import torch
from torch import Tensor, nn

from algorithms.base import Task
from algorithms.erm import ERM
from algorithms.hyperparameters import MNIST_BATCH, hyper, one_of
from algorithms.networks import build_context_network, build_mlp, widen_input

_GROUP_SIZE = 8
_CONTEXT_WIDTH = 64


def _group_means(values: Tensor) -> Tensor:
    """Replace each sample of [domain, batch, ...] by its group's mean.

    A group is 8 consecutive samples of one domain. The last group may be shorter.
    """
    groups = values.split(_GROUP_SIZE, 1)
    return torch.cat([group.mean(1, keepdim=True).expand_as(group) for group in groups], 1)


class ARM(ERM):
    class Hyperparameters(ERM.Hyperparameters):
        # The default is 32, and a random search always takes one group. The MNIST sets have their
        # own default and search.
        batch_size: int = hyper(32, one_of(_GROUP_SIZE), datasets=MNIST_BATCH)

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__(featurizer, task, hp)
        if len(task.input_shape) == 3:
            self.context = build_context_network(task.input_shape[0], _CONTEXT_WIDTH, 1)
            n_extra_inputs = 1
        else:
            self.context = build_mlp(task.input_shape[0], *[_CONTEXT_WIDTH] * 3)
            n_extra_inputs = _CONTEXT_WIDTH
        # The featurizer's input layer gets zero weights for the context's channel or entries.
        widen_input(featurizer, task.input_shape, n_extra_inputs)

    def domain_features(self, x: Tensor) -> Tensor:
        """Map inputs [domain, batch, ...] to features [domain, batch, feature]."""
        context = _group_means(self.context(x.flatten(0, 1)).unflatten(0, x.shape[:2]))
        return self.featurizer(torch.cat([x, context], 2).flatten(0, 1)).unflatten(0, x.shape[:2])

    def features(self, x: Tensor) -> Tensor:
        """Return the features of one batch, which is taken to come from one domain."""
        return self.domain_features(x[None])[0]
