"""Networks that turn images into feature vectors, found by name."""

from benchmark.backbones.backbone import Backbone
from benchmark.backbones.catalogue import SMALL_NETWORKS, build_backbone, weights_key

__all__ = ["SMALL_NETWORKS", "Backbone", "build_backbone", "weights_key"]
