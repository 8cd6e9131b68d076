"""A ResNet with folded norms against a plain one, whatever an algorithm does to those norms."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.models.resnet import BasicBlock

from algorithms import ALGORITHMS, Task
from benchmark.backbones.backbone import Backbone
from benchmark.backbones.frozen_norm import fold_batch_norm
from benchmark.config import RunConfig, TrainingProtocol
from benchmark.training.model import build_algorithm


def nothing(block):
    pass


def live(block):
    block.bn1.train()


def without_statistics(block):
    block.bn1.running_mean = block.bn1.running_var = None


def another_norm(block):
    block.bn1 = nn.GroupNorm(1, 3)


def another_convolution(block):
    block.conv1 = nn.Conv2d(3, 3, 1)


def hooked_convolution(block):
    block.conv1.register_forward_hook(lambda module, inputs, output: output.square())


def hooked_norm(block):
    block.bn1.register_forward_pre_hook(lambda module, inputs: inputs[0].square())


def outputs(monkeypatch, at_first=nothing, in_each_pass=nothing, **hparams):
    """Ours and a plain block's, in training and then in evaluation."""

    class Rule(ALGORITHMS["ERM"]):
        def __init__(self, featurizer, task, hp):
            super().__init__(featurizer, task, hp)
            torch.manual_seed(1)
            at_first(featurizer.network)

    monkeypatch.setitem(ALGORITHMS, "ERM", Rule)
    torch.manual_seed(0)
    plain, x = BasicBlock(3, 3), torch.randn(4, 3, 2, 2)
    for norm in (plain.bn1, plain.bn2):
        norm.running_mean.uniform_(), norm.running_var.uniform_(2, 3)
    folded = copy.deepcopy(plain)
    fold_batch_norm(folded)
    config = RunConfig(
        algorithm="ERM", hparams=hparams, protocol=TrainingProtocol(), weights_key=""
    )
    ours = build_algorithm(config, Backbone(folded, 3, ""), Task((3, 2, 2), 3, 2, 2), "cpu")
    ours.eval().train()  # As after an evaluation.
    plain.train(not hparams.get("freeze_bn", True))
    torch.manual_seed(1)
    at_first(plain)
    in_each_pass(plain), in_each_pass(folded)
    return [ours.features(x), ours.eval().features(x)], [plain(x), plain.eval()(x)]


@pytest.mark.parametrize(
    "case",
    [
        {"freeze_bn": False},
        {"in_each_pass": live},
        {"in_each_pass": hooked_norm},
        *({"at_first": change} for change in (live, without_statistics, hooked_convolution)),
        *({"at_first": change} for change in (another_norm, another_convolution)),
    ],
    ids=lambda case: " ".join(f"{key} {getattr(x, '__name__', x)}" for key, x in case.items()),
)
def test_a_change_to_a_norm_has_its_usual_effect(monkeypatch, case):
    frozen, _ = outputs(monkeypatch)
    monkeypatch.undo()
    ours, plain = outputs(monkeypatch, **case)
    assert_close(ours, plain)
    assert not any(map(torch.allclose, ours, frozen))
