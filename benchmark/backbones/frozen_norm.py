"""Batch norm with frozen statistics, whose scale and shift still train."""

from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn


class FrozenStatistics(nn.Module):
    """Keeps every batch-norm layer below it in evaluation mode."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self


class _FoldedConv(nn.Conv2d):
    # In a tuple, so that the norm keeps its one place in the state dict.
    following: tuple[Any]

    def forward(self, input: Tensor) -> Tensor:
        (norm,) = self.following
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        shift = norm.bias - norm.running_mean * scale
        return self._conv_forward(input, self.weight * scale[:, None, None, None], shift)


class _FoldedNorm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        return input


def fold_batch_norm(resnet: nn.Module) -> None:
    """Apply each frozen norm to its convolution's weights, not to the far larger activations.

    The function, the gradients and the state dict stay the same. This relies on a norm being
    declared right after the convolution that feeds it, as in timm's and torchvision's ResNets.
    """
    for parent in resnet.modules():
        for conv, norm in pairwise(parent.children()):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and conv.bias is None:
                conv.__class__, norm.__class__ = _FoldedConv, _FoldedNorm
                conv.following = (norm,)  # type: ignore[assignment]
