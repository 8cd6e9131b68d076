"""An algorithm on one float64 layer, small enough to check against a calculation by hand."""

import torch
from torch import nn

from algorithms import Task, find_algorithm


def build(name, width=5, **hparams):
    torch.manual_seed(0)
    rule = find_algorithm(name)
    featurizer = nn.Sequential(nn.Linear(6, width), nn.Tanh())
    hp = rule.Hyperparameters.from_dict(hparams)
    return rule(featurizer, Task((6,), width, 3, 3), hp).double()
