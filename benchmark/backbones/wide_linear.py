"""A linear layer that multiplies with NumPy's OpenBLAS where torch's MKL would be slow.

On AMD's processors MKL leaves AVX-512 unused. Two such products are over half of a probe's step.
"""

from typing import Any

import torch
from torch import Tensor, nn

from benchmark.common.machine import processor_has, processor_name

# Smaller products don't repay the calls from Python.
_LEAST_WEIGHTS = 2**17


def is_mkl_slow() -> bool:
    """By the processor and not by a trial, so that a machine always rounds alike."""
    return "AMD" in processor_name() and processor_has("avx512f")


class Product(torch.autograd.Function):
    """x @ weight.T, with derivatives of every order."""

    @staticmethod
    def forward(x: Tensor, weight: Tensor) -> Tensor:
        return torch.from_numpy(x.detach().numpy() @ weight.detach().numpy().T)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, Tensor | None]:  # type: ignore[override]
        (x, weight), (of_x, of_weight) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            Product.apply(slope, weight.T) if of_x else None,
            Product.apply(slope.T, x.T) if of_weight else None,
        )

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, int], x: Tensor, weight: Tensor) -> tuple[Tensor, int]:
        return torch.vmap(nn.functional.linear, in_dims)(x, weight), 0


class _WideLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        is_plain = not is_traced and input.is_cpu and not torch.is_autocast_enabled("cpu")
        # With more threads, the two libraries' pools would fight for the cores.
        if is_plain and input.ndim == 2 and torch.get_num_threads() == 1:
            return Product.apply(input, self.weight) + self.bias
        return super().forward(input)


def linear_layer(inputs: int, outputs: int) -> nn.Linear:
    is_worth_it = inputs * outputs >= _LEAST_WEIGHTS and is_mkl_slow()
    return (_WideLinear if is_worth_it else nn.Linear)(inputs, outputs)
