"""Gradients as values, for rules that combine them by hand."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim import Optimizer

# By parameter. One that the loss doesn't reach has no entry, and so takes no step.
Gradients = dict[Tensor, Tensor]


def parameters_of(*optimizers: Optimizer) -> list[Tensor]:
    return [
        parameter
        for optimizer in optimizers
        for group in optimizer.param_groups
        for parameter in group["params"]
        if parameter.requires_grad
    ]


def gradients(total: Tensor, parameters: list[Tensor]) -> Gradients:
    """They are left in `.grad` too."""
    for parameter in parameters:
        parameter.grad = None
    # Unlike autograd.grad, this gives each its parameter's memory layout, as fused Adam needs.
    total.backward(inputs=parameters)
    return {parameter: parameter.grad for parameter in parameters if parameter.grad is not None}


def accumulate(sums: Gradients, more: Gradients) -> None:
    """Add `more` to `sums`, which may take over its tensors."""
    if shared := [parameter for parameter in more if parameter in sums]:
        torch._foreach_add_([sums[each] for each in shared], [more[each] for each in shared])
    for parameter, gradient in more.items():
        sums.setdefault(parameter, gradient)


def step_along(slopes: Gradients, optimizer: Optimizer) -> None:
    for parameter in parameters_of(optimizer):
        parameter.grad = slopes.get(parameter)
    optimizer.step()


def copies(parameters: Iterable[Tensor]) -> list[Tensor]:
    return [parameter.detach().clone() for parameter in parameters]
