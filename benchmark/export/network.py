"""An exported model as one plain module, from resized images to probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from algorithms import Algorithm


class Member(nn.Module):
    """A trained algorithm, and perhaps a second head that was fitted to a site."""

    adapted: nn.Linear | None

    def __init__(self, algorithm: Algorithm, encoder: int) -> None:
        super().__init__()
        self.algorithm, self.encoder = algorithm, encoder
        self.adapted, self.own_share = None, 1.0

    def adapt(self, weight: Tensor, bias: Tensor, own_share: float) -> None:
        """The head reads features of unit length, and adds to a share of the member's logits."""
        self.adapted = nn.Linear(weight.shape[1], len(weight), device="meta")
        self.adapted.load_state_dict({"weight": weight, "bias": bias}, assign=True)
        self.own_share = own_share

    def forward(self, x: Tensor) -> Tensor:
        if self.adapted is None:
            return self.algorithm.predict(x)
        features, logits = self.algorithm.features_and_logits(x)
        return self.adapted(nn.functional.normalize(features)) + self.own_share * logits


class Network(nn.Module):
    """uint8 [batch, size, size, channel] to probabilities [batch, class].

    Members on one frozen backbone share an encoder, and so one pass through it.
    """

    def __init__(self, encoders: Sequence[nn.Module], members: Sequence[Member]) -> None:
        super().__init__()
        self.encoders, self.members = nn.ModuleList(encoders), nn.ModuleList(members)

    def fed(self, pixels: Tensor) -> list[tuple[Member, Tensor]]:
        """Each member, with its input."""
        inputs = [encoder(pixels) for encoder in self.encoders]
        return [(each, inputs[each.encoder]) for each in self.members if isinstance(each, Member)]

    def logits(self, pixels: Tensor) -> Tensor:
        """[member, batch, class]"""
        return torch.stack([member(x) for member, x in self.fed(pixels)])

    def forward(self, pixels: Tensor) -> Tensor:
        return self.logits(pixels).softmax(2).mean(0)
