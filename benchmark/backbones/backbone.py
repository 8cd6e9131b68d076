"""A network together with what its input needs and where its weights came from."""

from dataclasses import dataclass

from torch import nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Backbone:
    network: nn.Module  # [batch, ...] -> [batch, n_features]
    n_features: int
    weights_id: str
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
