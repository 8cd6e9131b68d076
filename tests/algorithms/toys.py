"""Algorithms and settings that are small enough to check against a calculation by hand."""

import torch
from torch import nn

from algorithms import ALGORITHMS, Task, find_algorithm

NEEDING_MAPS = {name for name, rule in ALGORITHMS.items() if rule.needs_feature_maps}


def build(name, width=5, **hparams):
    torch.manual_seed(0)
    rule = find_algorithm(name)
    featurizer = nn.Sequential(nn.Linear(6, width), nn.Tanh())
    hp = rule.Hyperparameters.from_dict(hparams)
    return rule(featurizer, Task((6,), width, 3, 3), hp).double()


def is_schedule(spec):
    """A step count that is on by default."""
    return spec.unit == "steps" and spec.default > 0


def shortened(name, steps, draw=0):
    """Defaults or a draw, fitted to a toy as a preset would fit them."""
    kind = ALGORITHMS[name].Hyperparameters
    values = kind.sample(draw, 0).to_dict()
    for key, spec in kind.specs().items():
        if spec.follows and not draw:
            del values[key]
        elif spec.unit == "rate":
            values[key] *= 200
        elif is_schedule(spec):
            values[key] = max(1, int(values[key] * steps // 5000))
    return values


def switching_at(step, name, hparams):
    specs = ALGORITHMS[name].Hyperparameters.specs()
    return hparams | {key: step for key, spec in specs.items() if is_schedule(spec)}


def taking_every_path(name):
    """In two steps, with a random draw's settings."""
    hparams = switching_at(1, name, shortened(name, 2, draw=1))
    changes = {"d_steps_per_g_step": 1, "mixstyle_p": 1, "linear_steps": 0}
    return hparams | {key: value for key, value in changes.items() if key in hparams}
