"""An exported model as one plain module, from resized images to probabilities."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Member(nn.Module):
    """What a learner fitted, and perhaps a second head that was fitted to a site."""

    adapted: nn.Linear | None

    def __init__(self, fitted: Any, encoder: int) -> None:
        super().__init__()
        self.fitted, self.encoder = fitted, encoder
        self.adapted, self.own_share = None, 1.0

    def adapt(self, weight: Tensor, bias: Tensor, own_share: float) -> None:
        """The head reads features of unit length, and adds to a share of the member's logits."""
        self.adapted = nn.Linear(weight.shape[1], len(weight), device="meta")
        self.adapted.load_state_dict({"weight": weight, "bias": bias}, assign=True)
        self.own_share = own_share

    def forward(self, x: Tensor) -> Tensor:
        if self.adapted is None:
            return self.fitted.predict(x)
        features, logits = self.fitted.features_and_logits(x)
        return self.adapted(nn.functional.normalize(features)) + self.own_share * logits


class Network(nn.Module):
    """uint8 [batch, size, size, channel] to probabilities [batch, class].

    Members on one frozen backbone share an encoder, and so one pass through it.
    """

    def __init__(
        self, encoders: Sequence[nn.Module], members: Sequence[Member], shares: Sequence[float]
    ) -> None:
        super().__init__()
        self.encoders, self.members = nn.ModuleList(encoders), nn.ModuleList(members)
        self.shares = tuple(shares)

    def fed(self, pixels: Tensor) -> list[tuple[Member, Tensor]]:
        """Each member, with its input."""
        inputs = [encoder(pixels) for encoder in self.encoders]
        return [(each, inputs[each.encoder]) for each in self.members if isinstance(each, Member)]

    def logits(self, pixels: Tensor) -> Tensor:
        """[member, batch, class]"""
        return torch.stack([member(x) for member, x in self.fed(pixels)])

    def mixed(self, logits: Tensor) -> Tensor:
        return (logits.new_tensor(self.shares)[:, None, None] * logits.softmax(2)).sum(0)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.mixed(self.logits(pixels))
