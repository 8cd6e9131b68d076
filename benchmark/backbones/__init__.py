"""Networks that turn images into feature vectors, found by name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["SMALL_NETWORKS", "Backbone", "build_backbone", "weights_key"]

if TYPE_CHECKING:
    from benchmark.backbones.backbone import Backbone
    from benchmark.backbones.catalogue import SMALL_NETWORKS, build_backbone, weights_key
else:

    def __getattr__(name: str) -> Any:
        """Import the catalogue on first use, so that importing `runtime` does not load torch."""
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return getattr(import_module(f"{__name__}.catalogue"), name)
