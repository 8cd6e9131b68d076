"""An exported model as one plain module, from its inputs to probabilities or a number."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmark.common.label_types import MIN_PROBABILITY
from benchmark.common.numeric_labels import LabelScale
from benchmark.inputs.embedder import fastest_encoder
from benchmark.inputs.samples import Samples

OnFeatures = Callable[[np.ndarray], None]


def linear_layer(weight: np.ndarray, bias: np.ndarray) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)}, assign=True)
    return layer


class NetworkMember(nn.Module):
    """Wraps what a learner fitted, with perhaps a second head that was fitted to a site."""

    adapted: nn.Linear | None

    def __init__(self, fitted: Any, encoder: int, unit: Sequence[float] = ()) -> None:
        """Wrap a fitted module. `unit` is the `LabelScale` of a label that is a number."""
        super().__init__()
        self.fitted, self.encoder, self.unit = fitted, encoder, unit
        self.adapted, self.own_share = None, 1.0

    def adapt(self, weight: np.ndarray, bias: np.ndarray, own_share: float) -> None:
        """Add a head on features of unit length, whose output joins a share of the own logits."""
        self.adapted, self.own_share = linear_layer(weight, bias), own_share

    def forward(self, x: Tensor, on_features: OnFeatures | None = None) -> Tensor:
        if self.adapted is None and not on_features:
            return self.fitted.predict(x)
        features, logits = self.fitted.features_and_logits(x)
        if on_features:
            on_features(features.cpu().numpy())
        if self.adapted is None:
            return logits
        return self.adapted(nn.functional.normalize(features)) + self.own_share * logits


class Network(nn.Module):
    """Maps uint8 [batch, size, size, channel], or a table's values, to probabilities or a number.

    Members on one frozen backbone share an encoder, and so one pass through it.
    """

    def __init__(
        self,
        encoders: Sequence[nn.Module],
        members: Sequence[NetworkMember],
        shares: Sequence[float],
        clusters: nn.Module | None = None,
        sharpness: float = 1,
        bounds: Sequence[float] = (),
    ) -> None:
        """Join the members, whose outputs are averaged by their `shares`.

        `clusters` adds to the logarithms of that mean, and `sharpness`, the inverse temperature,
        scales them. A number is clipped to its `bounds`.
        """
        super().__init__()
        self.encoders, self.members = nn.ModuleList(encoders), nn.ModuleList(members)
        self.shares, self.clusters, self.sharpness = tuple(shares), clusters, sharpness
        self.bounds, self.is_numeric = tuple(bounds), bool(members[0].unit)

    def feeder(self, site: Samples) -> Callable[[Tensor], list[tuple[NetworkMember, Tensor]]]:
        """Return `member_inputs`, with the encoders that are quickest for this site's size."""
        encoders = [
            fastest_encoder(each, site.protocol.image_size, len(site)) for each in self.encoders
        ]
        return partial(self.member_inputs, encoders=encoders)

    def member_inputs(
        self, batch: Tensor, encoders: Sequence[Callable] = ()
    ) -> list[tuple[NetworkMember, Tensor]]:
        """Return each member with its input, running each encoder once."""
        inputs = [encoder(batch) for encoder in encoders or self.encoders]
        return [
            (each, inputs[each.encoder]) for each in self.members if isinstance(each, NetworkMember)
        ]

    def mix(
        self,
        batch: Tensor,
        member_inputs: list[tuple[NetworkMember, Tensor]],
        is_exact: bool,
        on_features: OnFeatures | None = None,
    ) -> Tensor:
        """Return the members' weighted mean, adapted and calibrated.

        With `is_exact` it is taken in float64, on the CPU. `on_features` is given the first
        member's features.
        """

        def placed(values: Tensor) -> Tensor:
            return values.cpu().double() if is_exact else values

        answers = (
            (member.unit, placed(member(x, None if at else on_features)))
            for at, (member, x) in enumerate(member_inputs)
        )
        outputs = torch.stack(
            [
                LabelScale(*unit).inverse_transform(x, torch.exp) if unit else x.softmax(1)
                for unit, x in answers
            ]
        )
        mean = (outputs.new_tensor(self.shares)[:, None, None] * outputs).sum(0)
        if self.bounds:
            return mean.clamp(*mean.new_tensor(self.bounds))
        if self.clusters is None and self.sharpness == 1:
            return mean
        logits = mean.clamp(min=MIN_PROBABILITY).log()
        logits = logits if self.clusters is None else logits + placed(self.clusters(batch))
        return (self.sharpness * logits).softmax(1)

    def forward(self, batch: Tensor) -> Tensor:
        # float32 has too few digits for a label such as a timestamp.
        return self.mix(batch, self.member_inputs(batch), is_exact=self.is_numeric)
