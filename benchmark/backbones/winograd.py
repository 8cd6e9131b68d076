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

from benchmark.devices import side_by_side

_TILE, _PATCH = 4, 6
_POINTS = np.array([1, 0, -1, 1 / 2, -2])  # and infinity. They round less than 0, ±1 and ±2.
_TILES_AT_ONCE = 192  # Few enough for the cache, and enough to repay reading the weights.
_FEWEST_CHANNELS, _FEWEST_PIXELS = 64, 1500  # With less, it gains nothing.


def _powers(count: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, count, True), np.eye(count)[-1]])


_A = np.pad(_powers(_TILE), [(0, 0), (0, _PATCH - _TILE)]).astype(np.float32)
_AT, _BT = (each.T.astype(np.float32, "C") for each in (_A, np.linalg.inv(_powers(_PATCH))))
_G = torch.tensor(np.kron(_powers(3), _powers(3)), dtype=torch.float32)


def is_quicker(conv: nn.Conv2d, x: Tensor, weight: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"):
        return False
    return (
        (x.is_cpu, x.dtype, x.ndim) == (True, torch.float32, 4)
        and (conv.kernel_size, conv.groups, conv.padding_mode) == ((3, 3), 1, "zeros")
        and conv.stride == conv.padding == conv.dilation == (1, 1)
        and min(weight.shape[:2]) >= _FEWEST_CHANNELS
        and min(len(x), *x.shape[2:]) >= _TILE
        and x.numel() // x.shape[1] >= _FEWEST_PIXELS
        and _are_ordinary(x, weight)
    )


def _are_ordinary(*tensors: Tensor) -> bool:
    """Not the stand-ins of vmap and its kin, which have no memory to hand to a kernel."""
    return all(map(torch._C._has_storage, tensors))


def _kernels() -> Any:
    from benchmark.backbones import winograd_kernels  # Late, as it loads numba.

    return winograd_kernels


class Convolution(torch.autograd.Function):
    """In fp32 on a CPU, with a stride and a padding of 1."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolved(x, weight, 0 if bias is None else bias.detach())

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        of_bias = slopes.sum((0, 2, 3)) if for_bias else None
        if torch.is_grad_enabled() or not _are_ordinary(slopes):  # As for gradients of gradients.
            of_weight = conv2d_weight(x, weight.shape, slopes, padding=1)
            return conv2d_input(x.shape, weight, slopes, padding=1), of_weight, of_bias
        of_x = _convolved(slopes, weight.flip(2, 3).transpose(0, 1), 0) if for_x else None
        return of_x, _weight_gradient(x, slopes) if for_weight else None, of_bias


def _convolved(x: Tensor, weight: Tensor, bias: Tensor | float) -> Tensor:
    filters = _G @ weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
    filters = filters.view(_PATCH**2, x.shape[1], len(weight))
    shape = (len(x), len(weight), *x.shape[2:])
    y = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)

    def work(parts: list[tuple[np.ndarray, ...]]) -> None:
        for images, out in parts:
            points = _at_points(images, _BT, 1) @ filters
            points[0] += bias  # The first point adds to every output of its tile.
            _kernels().gather(points.numpy(), _AT, out)

    _shared(work, x, y)
    return y


def _weight_gradient(x: Tensor, slopes: Tensor) -> Tensor:
    def work(parts: list[tuple[np.ndarray, ...]]) -> Tensor:
        total = x.new_zeros(_PATCH**2, slopes.shape[1], x.shape[1])
        for images, own in parts:
            total.baddbmm_(_at_points(own, _A, 0).mT, _at_points(images, _BT, 1))
        return _G.T @ total.flatten(1)

    total = torch.stack(_shared(work, x, slopes)).sum(0)
    return total.view(3, 3, slopes.shape[1], -1).permute(2, 3, 0, 1)


def _shared(work: Callable[[list[tuple[np.ndarray, ...]]], Any], *tensors: Tensor) -> list:
    """Each thread takes its share of the images, with channels last and a few at a time."""
    arrays = [each.detach().permute(0, 2, 3, 1).contiguous().numpy() for each in tensors]
    threads = min(torch.get_num_threads(), len(arrays[0]))
    count = threads * max(_n_tiles(arrays[0]) // (_TILES_AT_ONCE * threads), 1)
    split = (np.array_split(each, min(count, len(each))) for each in arrays)
    parts = list(zip(*split, strict=True))
    return list(side_by_side(work, (parts[first::threads] for first in range(threads)), "cpu"))


def _n_tiles(images: np.ndarray) -> int:
    return len(images) * -(-images.shape[1] // _TILE) * -(-images.shape[2] // _TILE)


def _at_points(images: np.ndarray, matrix: np.ndarray, margin: int) -> Tensor:
    """[point, tile, channel]"""
    points = torch.empty(_PATCH**2, _n_tiles(images), images.shape[-1], dtype=torch.float32)
    _kernels().spread(images, matrix, margin, points.numpy())
    return points
