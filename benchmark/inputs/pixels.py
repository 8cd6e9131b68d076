"""Images, for a network that trains end to end."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from benchmark.backbones import SMALL_NETWORKS, Backbone, build_backbone, weights_key
from benchmark.backbones.catalogue import empty_backbone
from benchmark.data.cache import cache_images, image_cache_path
from benchmark.data.dataset import Dataset
from benchmark.inputs.augment import on_device
from benchmark.inputs.augment.draws import draw_parameters
from benchmark.inputs.images import Images, subsample_pixels
from benchmark.inputs.samples import ResourceNeeds, Stored

_CHANNELS = {1: "L", 2: "RG", 3: "RGB"}


class Normaliser(nn.Module):
    """A module from uint8 [batch, height, width, channel] to a backbone's normalised input."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("std", torch.tensor(std), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.standardise(pixels / 255)

    def standardise(self, images: Tensor) -> Tensor:
        return images.sub_(self.mean).div_(self.std).permute(0, 3, 1, 2)


def bytes_to_decode(dataset: Dataset, size: int, cache_dir: Path) -> int:
    """Return the disk space that the image cache will take, or 0 if it exists already."""
    return 0 if image_cache_path(dataset, size, cache_dir).exists() else len(dataset) * 3 * size**2


@lru_cache(maxsize=1)
def _cached_backbone(
    name: str, weights: str, key: str, shape: tuple[int, ...], hidden: tuple[int, ...]
) -> Backbone:
    """Build a backbone and cache it between a worker's runs. `key` changes if its file does."""
    return build_backbone(name, weights, shape, hidden)


class Pixels(Images):
    """Images as pixels, for a backbone that is trained."""

    kind, is_vector = "pixels", False
    _original_sizes: np.ndarray | None = None  # known where the protocol augments

    def _own_pixels(self, dataset: Dataset) -> np.ndarray | None:
        """Return the in-memory pixels if a small network can skip the image cache, or None.

        Small networks take digits as they are, or every n-th pixel of them.
        """
        protocol = self.protocol
        if dataset.pixels is None or protocol.backbone not in SMALL_NETWORKS or protocol.augment:
            return None
        return subsample_pixels(dataset.pixels, protocol.image_size)

    def load(self, dataset: Dataset, cache_dir: Path, device: str) -> Self:
        if (pixels := self._own_pixels(dataset)) is not None:
            self._hold(np.ascontiguousarray(pixels), device).recorded["resize"] = "subsample"
            return self
        cache = cache_images(dataset, self.protocol.image_size, cache_dir)
        self._original_sizes = cache.original_sizes if self.protocol.augment else None
        return self._hold(cache.pixels, device)

    def normalise_for(self, backbone: Backbone) -> None:
        self._encode = self._normaliser = Normaliser(backbone.mean, backbone.std).to(self.device)
        self.recorded["normalisation"] = {"mean": backbone.mean, "std": backbone.std}

    def batch(self, rows: np.ndarray, random: np.random.Generator | None = None) -> Tensor:
        if random is None or self._original_sizes is None:
            return super().batch(rows)
        draws = draw_parameters(random, self._original_sizes[rows], self.store.shape[1])
        if self.device != "cpu":
            return self._normaliser.standardise(on_device.augment(self._gather(rows), draws))
        from benchmark.inputs.augment import on_cpu  # Compiles on first use.

        mean, std = self._normaliser.mean.tolist(), self._normaliser.std.tolist()
        images = on_cpu.augment(self.store.numpy(), rows, draws, mean, std)
        return torch.from_numpy(images).permute(0, 3, 1, 2)

    def _shape(self, dataset: Dataset) -> tuple[int, ...]:
        pixels, size = self._own_pixels(dataset), self.protocol.image_size
        return (3 if pixels is None else pixels.shape[-1], size, size)

    def resource_needs(self, dataset: Dataset, cache_dir: Path) -> ResourceNeeds:
        protocol, shape = self.protocol, self._shape(dataset)
        untrained = build_backbone(protocol.backbone, "random", shape, protocol.hidden)
        is_cached = self._own_pixels(dataset) is None
        return ResourceNeeds(
            untrained, shape, is_cached * bytes_to_decode(dataset, shape[-1], cache_dir)
        )

    def backbone(self, input_shape: Sequence[int]) -> Backbone:
        name, weights, hidden = self.protocol.backbone, self.protocol.weights, self.protocol.hidden
        if weights == "random":
            return build_backbone(name, weights, input_shape, hidden)
        recipe = (name, weights, weights_key(weights), tuple(input_shape), tuple(hidden))
        return copy.deepcopy(_cached_backbone(*recipe))

    def export(
        self, config: Stored, environment: Stored, weights_file: Path | None
    ) -> tuple[Stored, Mapping[str, Tensor]]:
        channels = _CHANNELS[config["task"]["input_shape"][0]]
        return self._preprocessing(config, channels, config["normalisation"]), {}

    def encoder(self, description: Stored, tensor_names: Iterable[str]) -> nn.Module:
        return Normaliser(description["preprocessing"]["mean"], description["preprocessing"]["std"])

    def restore(self, description: Stored, tensor_names: Iterable[str]) -> Backbone:
        recipe = (description["architecture"], description["task"]["input_shape"])
        return empty_backbone(self.protocol.backbone, *recipe, self.protocol.hidden, tensor_names)
