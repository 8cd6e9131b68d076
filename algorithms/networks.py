"""Auxiliary networks that some algorithms add, and a way to widen a backbone's input."""

import copy
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from algorithms.common import AlgorithmError


def build_mlp(
    *widths: int, activation: type[nn.Module] = nn.ReLU, dropout: float = 0.0
) -> nn.Sequential:
    """Build an MLP: linear layers from each width to the next, with activations between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        if layers:
            layers += [activation(), nn.Dropout(dropout)] if dropout else [activation()]
        layers.append(nn.Linear(inputs, outputs))
    return nn.Sequential(*layers)


def build_discriminator(inputs: int, n_domains: int, hp: Any) -> nn.Sequential:
    """Build a domain classifier, whose size and dropout the hyperparameters `hp` give."""
    hidden = [hp.mlp_width] * (hp.mlp_depth - 1)
    return build_mlp(inputs, *hidden, n_domains, dropout=hp.mlp_dropout)


def domain_losses(logits: Tensor) -> Tensor:
    """Return the cross-entropies [domain, batch] of logits that predict each sample's domain."""
    return -logits.log_softmax(-1).diagonal(dim1=0, dim2=2).T


def build_context_network(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """Build the small network with which adaptive risk minimisation (ARM) summarises images."""
    return nn.Sequential(
        nn.Conv2d(inputs, width, 5, padding=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(width, width, 5, padding=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(width, outputs, 5, padding=2),
    )


def widen_input(network: nn.Module, input_shape: tuple[int, ...], n_extra: int) -> None:
    """Make the network accept `n_extra` more input channels, or entries of an embedding.

    The new weights are zero, so the extra inputs have no effect at first.
    """
    channels = input_shape[0]
    area = math.prod(input_shape[1:])
    for path, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d) and (layer.in_channels, layer.groups) == (channels, 1):
            layer.in_channels += n_extra
            _add_zero_columns(layer, n_extra)
        elif isinstance(layer, nn.Linear) and layer.in_features == channels * area:
            layer.in_features += n_extra * area
            _add_zero_columns(layer, n_extra * area)
        else:
            continue
        # In Hugging Face's models, a module around the layer checks the channel count.
        while path:
            path = path.rpartition(".")[0]
            parent_attributes = vars(network.get_submodule(path))
            if parent_attributes.get("num_channels") == channels:
                parent_attributes["num_channels"] += n_extra
        return
    raise AlgorithmError(
        f"No convolution or linear layer of this backbone takes inputs of shape {input_shape}, so "
        "none can be widened. Use another backbone, or a frozen one."
    )


def _add_zero_columns(layer: nn.Conv2d | nn.Linear, count: int) -> None:
    weight = layer.weight.detach()
    zeros = weight.new_zeros(len(weight), count, *weight.shape[2:])
    layer.weight = nn.Parameter(torch.cat([weight, zeros], 1))


class FrozenCopy(nn.Module):
    """A copy of a network that is never trained, averaged or stored.

    Create it in your algorithm's `__init__`, so that a resumed run makes the same copy again.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        # The tuple hides the copy from parameters(), state_dict() and train().
        self._hidden = (copy.deepcopy(network).requires_grad_(False).eval(),)

    @property
    def stages(self) -> Any:
        """The backbone's stages, whose feature maps `algorithms.maps` can read."""
        return self._hidden[0].stages

    @property
    def stem(self) -> Any:
        """The layers before the first stage, as a list of one `Stage` or of none."""
        return getattr(self._hidden[0], "stem", [])

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            raise AlgorithmError(
                "A FrozenCopy is not stored, so an export could not predict with it. Use it only "
                "in training, and don't call eval() on it. To predict with a copy, use "
                "copy.deepcopy."
            )
        with torch.no_grad():
            return self._hidden[0](x)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move the hidden copy along with its owner to another device or dtype."""
        self._hidden[0]._apply(fn, recurse)
        return self
