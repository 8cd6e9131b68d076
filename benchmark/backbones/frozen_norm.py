"""Batch norm with frozen statistics, whose scale and shift still train.

To *fold* a norm is to multiply its scale and shift into the preceding convolution's weights, which
computes the same function faster.
"""

from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from benchmark.common.errors import UserError


class FrozenStatistics(nn.Module):
    """A module that keeps its batch-norm layers in evaluation mode, but not `unfrozen_norms`."""

    def __init__(self, freeze_bn: bool = True) -> None:
        super().__init__()
        self.freeze_bn = freeze_bn
        self.unfrozen_norms: set[nn.Module] = set()

    def norms(self) -> list[nn.Module]:
        return [x for x in self.modules() if isinstance(x, nn.modules.batchnorm._BatchNorm)]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self.norms():
            if self.freeze_bn and norm not in self.unfrozen_norms:
                norm.eval()
        return self


class _FoldedNorm(nn.BatchNorm2d):
    """A batch norm that does nothing while it is folded into the preceding convolution."""

    def is_folded(self) -> bool:
        """Return whether the norm is a fixed scale and shift that has no forward hooks."""
        has_hooks = self._forward_pre_hooks or self._forward_hooks
        return not (self.training or self.running_var is None or has_hooks)

    def forward(self, input: Tensor) -> Tensor:
        return input if self.is_folded() else super().forward(input)


class _FoldedConv(nn.Conv2d):
    """A convolution that applies the following frozen batch norm to its own weights."""

    # In a tuple, so that the norm keeps its one place in the state dict.
    following_norm: tuple[Any]

    def forward(self, input: Tensor) -> Tensor:
        if not self.following_norm[0].is_folded():
            return super().forward(input)
        return self._conv_forward(input, *self.folded_weight_and_bias())

    def folded_weight_and_bias(self) -> tuple[Tensor, Tensor]:
        """Return the weight and bias that compute the convolution and its norm in one step."""
        (norm,) = self.following_norm
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return self.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale


def _consecutive_modules(network: nn.Module) -> list[tuple[nn.Module, nn.Module]]:
    """Return all pairs of modules that are consecutive children of one parent."""
    return [pair for parent in network.modules() for pair in pairwise(parent.children())]


def fold_batch_norm(resnet: nn.Module) -> None:
    """Apply each frozen norm to its convolution's weights, not to the far larger activations.

    The function, the gradients and the state dict stay the same. This relies on a norm being
    declared right after the convolution that feeds it, as in timm's and torchvision's ResNets.
    """
    for conv, norm in _consecutive_modules(resnet):
        if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and conv.bias is None:
            conv.__class__ = _FoldedConv
            norm.__class__ = _FoldedNorm
            conv.following_norm = (norm.eval(),)  # type: ignore[assignment]


def fold_for_inference(network: nn.Module) -> None:
    """Fold the norms once, not in every pass, in a network that won't be trained or stored."""
    for conv in network.modules():
        if isinstance(conv, _FoldedConv) and conv.following_norm[0].is_folded():
            conv.weight, conv.bias = map(nn.Parameter, conv.folded_weight_and_bias())
            conv.__class__ = nn.Conv2d  # type: ignore[assignment]


def fold_for_training(network: nn.Module) -> None:
    """Remove the norms, so that the folded weights and biases are what trains."""
    convolutions = [each for each in network.modules() if isinstance(each, _FoldedConv)]
    if not (norms := {each.following_norm[0].eval() for each in convolutions}):
        raise UserError("fold_batch_norm is for a ResNet that is fine-tuned. Leave it out.")
    fold_for_inference(network)
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if child in norms:
                setattr(parent, name, nn.Identity())


def preserve_constructor_changes(algorithm: nn.Module) -> None:
    """Preserve the changes that an algorithm's constructor made to its frozen network.

    `algorithm` is a training algorithm, a module that holds the network. A norm that its
    constructor put in training mode stays in it. A convolution and its norm are unfolded if it
    separated them or added a hook to the convolution.
    """
    still_foldable = {
        layer
        for conv, norm in _consecutive_modules(algorithm)
        if isinstance(conv, _FoldedConv)
        and conv.following_norm[0] is norm
        and not conv._forward_hooks
        for layer in (conv, norm)
    }
    for module in algorithm.modules():
        if isinstance(module, FrozenStatistics):
            module.unfrozen_norms = {norm for norm in module.norms() if norm.training}
        elif type(module) in (_FoldedConv, _FoldedNorm) and module not in still_foldable:
            module.__class__ = nn.Conv2d if isinstance(module, _FoldedConv) else nn.BatchNorm2d
