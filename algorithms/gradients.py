"""Helpers for algorithms that compute and combine gradients themselves."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim import Optimizer

# Maps a parameter to its gradient. One that the loss doesn't reach is absent, and is not updated.
Gradients = dict[Tensor, Tensor]


def trainable_parameters(*optimizers: Optimizer) -> list[Tensor]:
    """Return the trainable parameters of these optimisers."""
    return [
        parameter
        for optimizer in optimizers
        for group in optimizer.param_groups
        for parameter in group["params"]
        if parameter.requires_grad
    ]


def gradients(total: Tensor, parameters: list[Tensor]) -> Gradients:
    """Return the gradients of the loss `total` by parameter, and leave them in `.grad` too."""
    for parameter in parameters:
        parameter.grad = None
    # Unlike autograd.grad, backward gives each gradient its parameter's memory layout, which
    # fused Adam needs.
    total.backward(inputs=parameters)
    return {parameter: parameter.grad for parameter in parameters if parameter.grad is not None}


def accumulate(sums: Gradients, new_grads: Gradients) -> None:
    """Add `new_grads` to `sums` in place. `sums` may reuse their tensors without copying."""
    if in_both := [parameter for parameter in new_grads if parameter in sums]:
        torch._foreach_add_([sums[each] for each in in_both], [new_grads[each] for each in in_both])
    for parameter, gradient in new_grads.items():
        sums.setdefault(parameter, gradient)


def step_with_gradients(grads: Gradients, optimizer: Optimizer) -> None:
    """Take one optimiser step with the given gradients."""
    for parameter in trainable_parameters(optimizer):
        parameter.grad = grads.get(parameter)
    optimizer.step()


def clone_tensors(parameters: Iterable[Tensor]) -> list[Tensor]:
    return [parameter.detach().clone() for parameter in parameters]
