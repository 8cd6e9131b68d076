"""A 3 × 3 convolution with a quarter of the multiplications (Lavin and Gray 2016).

A tile of 4 × 4 outputs is AᵀM, where M sums (Gw)(Bᵀx) over the channels at each of 6 × 6 points.
So the convolution and both of its gradients are matrix products, which a CPU does near its limit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_input, conv2d_weight

from benchmark.backbones.winograd_sizes import PATCH, TILE
from benchmark.devices import map_in_threads

_POINTS = np.array([1, 0, -1, 1 / 2, -2])  # and infinity; less rounding error than 0, ±1, ±2
_TILES_AT_ONCE = 192  # Few enough for the cache, and enough to repay reading the weights.
_FEWEST_CHANNELS, _FEWEST_PIXELS = 64, 1500  # Below these sizes it is no faster.


def _vandermonde(count: int) -> np.ndarray:
    """Return the Vandermonde matrix of the interpolation points, with a row for infinity."""
    return np.vstack([np.vander(_POINTS, count, True), np.eye(count)[-1]])


_A = np.pad(_vandermonde(TILE), [(0, 0), (0, PATCH - TILE)]).astype(np.float32)
_AT, _BT = (each.T.astype(np.float32, "C") for each in (_A, np.linalg.inv(_vandermonde(PATCH))))
_G = torch.tensor(np.kron(_vandermonde(3), _vandermonde(3)), dtype=torch.float32)


def is_faster(conv: nn.Conv2d, x: Tensor, weight: Tensor) -> bool:
    """Return whether the Winograd convolution supports this call and is faster for it."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"):
        return False
    return (
        (x.is_cpu, x.dtype, x.ndim) == (True, torch.float32, 4)
        and (conv.kernel_size, conv.groups, conv.padding_mode) == ((3, 3), 1, "zeros")
        and conv.stride == conv.padding == conv.dilation == (1, 1)
        and min(weight.shape[:2]) >= _FEWEST_CHANNELS
        and min(len(x), *x.shape[2:]) >= TILE
        and x.numel() // x.shape[1] >= _FEWEST_PIXELS
        and _have_storage(x, weight)
    )


def _have_storage(*tensors: Tensor) -> bool:
    """Return whether all tensors have storage for a kernel, which vmap's wrappers lack."""
    return all(map(torch._C._has_storage, tensors))


def _kernels() -> Any:
    from benchmark.backbones import winograd_kernels  # Imported here, as it loads numba.

    return winograd_kernels


class Convolution(torch.autograd.Function):
    """A 3 × 3 Winograd convolution in fp32 on a CPU, with a stride and a padding of 1."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, weight, 0 if bias is None else bias.detach())

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (needs_x, needs_weight, needs_bias) = ctx.saved_tensors, ctx.needs_input_grad
        grad_bias = grad_output.sum((0, 2, 3)) if needs_bias else None
        if torch.is_grad_enabled() or not _have_storage(grad_output):  # As in a double backward.
            grad_weight = conv2d_weight(x, weight.shape, grad_output, padding=1)
            return conv2d_input(x.shape, weight, grad_output, padding=1), grad_weight, grad_bias
        grad_x = _convolve(grad_output, weight.flip(2, 3).transpose(0, 1), 0) if needs_x else None
        return grad_x, _weight_gradient(x, grad_output) if needs_weight else None, grad_bias


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | float) -> Tensor:
    filters = _G @ weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
    filters = filters.view(PATCH**2, x.shape[1], len(weight))
    shape = (len(x), len(weight), *x.shape[2:])
    y = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)

    def work(parts: list[tuple[np.ndarray, ...]]) -> None:
        for images, out in parts:
            points = _transform_tiles(images, _BT, 1) @ filters
            points[0] += bias  # The first point adds to every output of its tile.
            _kernels().gather(points.numpy(), _AT, out)

    _run_in_threads(work, x, y)
    return y


def _weight_gradient(x: Tensor, grad_output: Tensor) -> Tensor:
    def work(parts: list[tuple[np.ndarray, ...]]) -> Tensor:
        total = x.new_zeros(PATCH**2, grad_output.shape[1], x.shape[1])
        for images, gradients in parts:
            total.baddbmm_(_transform_tiles(gradients, _A, 0).mT, _transform_tiles(images, _BT, 1))
        return _G.T @ total.flatten(1)

    total = torch.stack(_run_in_threads(work, x, grad_output)).sum(0)
    return total.view(3, 3, grad_output.shape[1], -1).permute(2, 3, 0, 1)


def _run_in_threads(work: Callable[[list[tuple[np.ndarray, ...]]], Any], *tensors: Tensor) -> list:
    """Split the images among threads, and return each thread's result of `work`.

    A thread receives its images with channels last, in chunks of a few at a time.
    """
    arrays = [each.detach().permute(0, 2, 3, 1).contiguous().numpy() for each in tensors]
    threads = min(torch.get_num_threads(), len(arrays[0]))
    count = threads * max(_n_tiles(arrays[0]) // (_TILES_AT_ONCE * threads), 1)
    split = (np.array_split(each, min(count, len(each))) for each in arrays)
    parts = list(zip(*split, strict=True))
    return list(map_in_threads(work, (parts[first::threads] for first in range(threads)), "cpu"))


def _n_tiles(images: np.ndarray) -> int:
    return len(images) * -(-images.shape[1] // TILE) * -(-images.shape[2] // TILE)


def _transform_tiles(images: np.ndarray, matrix: np.ndarray, margin: int) -> Tensor:
    """Transform the images' tiles to the Winograd domain, as [point, tile, channel]."""
    points = torch.empty(PATCH**2, _n_tiles(images), images.shape[-1], dtype=torch.float32)
    _kernels().spread(images, matrix, margin, points.numpy())
    return points
