"""The quick 3 × 3 convolution, against torch's own in float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from benchmark.backbones import winograd
from benchmark.backbones.frozen_norm import fold_batch_norm


def assert_close(found, expected):
    for mine, theirs in zip(found, expected, strict=True):
        assert (mine - theirs).norm() <= 1e-5 * theirs.norm()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(1, 30), st.integers(1, 20), st.integers(3, 17), st.integers(3, 17)),
    width=st.integers(1, 20),
    layout=st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
def test_outputs_and_gradients_are_a_convolutions(shape, width, layout):
    torch.manual_seed(0)
    x = torch.randn(shape).contiguous(memory_format=layout)
    given = [x, torch.randn(width, shape[1], 3, 3), torch.randn(width)]
    slopes, results = torch.randn(shape[0], width, *shape[2:]), []
    ways = {
        torch.float32: winograd.Convolution.apply,
        torch.float64: lambda *inputs: torch.conv2d(*inputs, padding=1),
    }
    for kind, convolve in ways.items():
        y = convolve(*(inputs := [each.to(kind, copy=True).requires_grad_() for each in given]))
        results.append([y, *torch.autograd.grad(y, inputs, slopes.to(kind))])
    assert_close(*results)


def plain(network, x):
    return [y := network(x), *torch.autograd.grad(y.square().sum(), [*network.parameters()])]


def with_live_norms(network, x):
    return plain(network.train(), x)[:1]


def second_order(network, x):
    weight = network[0].weight
    (slopes,) = torch.autograd.grad(network(x).square().sum(), weight, create_graph=True)
    return torch.autograd.grad(slopes.square().sum(), weight)


def batched(network, x):
    losses = network(x).square().sum((1, 2, 3))
    each = torch.eye(len(x), dtype=x.dtype)[:2]
    return torch.autograd.grad(losses, network[0].weight, each, is_grads_batched=True)


def functional(network, x):
    def loss(parameters):
        return torch.func.functional_call(network, parameters, x).square().sum()

    return torch.func.grad(loss)(dict(network.named_parameters())).values()


@pytest.mark.parametrize("use", [plain, with_live_norms, second_order, batched, functional])
def test_a_network_does_what_an_algorithm_may_ask(use, monkeypatch):
    def network():
        torch.manual_seed(0)
        pairs = ((nn.Conv2d(64, 64, 3, 1, 1, bias=False), nn.BatchNorm2d(64)) for _ in range(2))
        return nn.Sequential(*(layer for pair in pairs for layer in pair)).eval()

    calls, convolved = [], winograd._convolve
    monkeypatch.setattr(winograd, "_convolve", lambda *x: calls.append(x) or convolved(*x))
    fold_batch_norm(mine := network())
    x = torch.randn(8, 64, 14, 14)
    assert_close(use(mine, x), use(network().double(), x.double()))
    assert bool(calls) == (use is not functional)
