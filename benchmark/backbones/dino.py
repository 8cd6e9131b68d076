"""A frozen DINOv2, the usual backbone of a deployed model, in plain torch.

Importing transformers takes as long as embedding fifty images, and its last block computes every
token, although only the first is used. The tensors have the same names as in the checkpoint.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark.backbones.pooling import PooledModel
from benchmark.backbones.renaming import state_dict_to_store

_USUAL = {"model_type": "dinov2", "hidden_act": "gelu", "num_channels": 3}


def _container(**parts: Any) -> Any:
    """Return a container module with these attributes, to reproduce the checkpoint's names."""
    module = nn.Module()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


def _uninitialised_parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


class _Block(nn.Module):
    """A transformer block that computes its output only for the `kept` tokens."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, self.n_heads = config["hidden_size"], config["num_attention_heads"]
        hidden = int(width * config["mlp_ratio"])
        inner = _container(**{name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.attention = _container(
            attention=inner, output=_container(dense=nn.Linear(width, width))
        )
        self.mlp = _container(fc1=nn.Linear(width, hidden), fc2=nn.Linear(hidden, width))
        self.norm1, self.norm2 = (nn.LayerNorm(width, config["layer_norm_eps"]) for _ in range(2))
        self.layer_scale1, self.layer_scale2 = (
            _container(lambda1=_uninitialised_parameter(width)) for _ in range(2)
        )

    def forward(self, tokens: Tensor, kept: slice = slice(None)) -> Tensor:
        normed, inner = self.norm1(tokens), self.attention.attention
        parts = inner.query(normed[:, kept]), inner.key(normed), inner.value(normed)
        heads = (each.unflatten(2, (self.n_heads, -1)).transpose(1, 2) for each in parts)
        mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        mixed = self.attention.output.dense(mixed)
        tokens = tokens[:, kept].addcmul(mixed, self.layer_scale1.lambda1)
        mixed = self.mlp.fc2(functional.gelu(self.mlp.fc1(self.norm2(tokens))))
        return tokens.addcmul(mixed, self.layer_scale2.lambda1)


class Dino(nn.Module):
    """DINOv2's vision transformer, which returns each image's class token."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, patch = config["hidden_size"], config["patch_size"]
        embeddings = _container(
            cls_token=_uninitialised_parameter(1, 1, width),
            mask_token=_uninitialised_parameter(1, width),
            position_embeddings=_uninitialised_parameter(
                1, (config["image_size"] // patch) ** 2 + 1, width
            ),
            patch_embeddings=_container(projection=nn.Conv2d(3, width, patch, patch)),
        )
        blocks = nn.ModuleList(_Block(config) for _ in range(config["num_hidden_layers"]))
        norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.model = _container(
            embeddings=embeddings, encoder=_container(layer=blocks), layernorm=norm
        )

    def forward(self, images: Tensor) -> Tensor:
        embeddings, (*blocks, last) = self.model.embeddings, self.model.encoder.layer
        patches = embeddings.patch_embeddings.projection(images)
        first, rest = embeddings.position_embeddings[:, :1], embeddings.position_embeddings[:, 1:]
        grid = rest.unflatten(1, (math.isqrt(rest.shape[1]), -1)).permute(0, 3, 1, 2)
        patches = patches + functional.interpolate(grid, patches.shape[2:], mode="bicubic")
        first = (embeddings.cls_token + first).expand(images.shape[0], -1, -1)
        tokens = torch.cat([first, patches.flatten(2).transpose(1, 2)], 1)
        for block in blocks:
            tokens = block(tokens)
        return self.model.layernorm(last(tokens, slice(1))[:, 0])


def empty_dino(config: Mapping[str, Any], tensor_names: Iterable[str]) -> Dino | None:
    """Build a `Dino` to load the named tensors into.

    Return None for other networks, and for variants of DINOv2 that `Dino` does not implement.
    """
    is_square = all(isinstance(config.get(key), int) for key in ("image_size", "patch_size"))
    if not (_USUAL.items() <= config.items() and is_square) or "head_dim" in config:
        return None
    dino = Dino(config)
    return dino if dino.state_dict().keys() == set(tensor_names) else None


def as_dino(network: nn.Module) -> Dino | None:
    """Return an equivalent `Dino` if the network is a supported transformers DINOv2, or None."""
    if not isinstance(network, PooledModel):
        return None
    state = state_dict_to_store(network, network.state_dict())
    if dino := empty_dino(network.model.config.to_dict(), state):
        dino.load_state_dict(state, assign=True)
    return dino
