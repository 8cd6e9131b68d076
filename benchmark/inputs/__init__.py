"""A data set's samples as batches on the device: embeddings, small digits or cached images."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmark.backbones import SMALL_NETWORKS, Backbone
from benchmark.config import Protocol
from benchmark.data.cache import cache_images
from benchmark.data.dataset import Dataset
from benchmark.devices import send
from benchmark.inputs.augment import on_device
from benchmark.inputs.augment.draws import draw
from benchmark.inputs.embeddings import cache_embeddings

# A cache that takes more of a GPU's memory than this stays on the host.
_RESIDENT_SHARE = 1 / 8


@dataclass(frozen=True)
class Inputs:
    store: Tensor  # float32 [sample, width], or uint8 [sample, height, width, channel]
    device: str
    original_sizes: np.ndarray | None = None  # set where training augments
    embedder_id: str = ""
    resize: str = "bilinear"
    mean: Tensor | None = None
    std: Tensor | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one sample as a network takes it."""
        return (self.store.shape[-1], *self.store.shape[1:-1])

    def normalised_for(self, backbone: Backbone) -> "Inputs":
        mean, std = (torch.tensor(x, device=self.device) for x in (backbone.mean, backbone.std))
        return replace(self, mean=mean, std=std)

    def _gather(self, rows: np.ndarray) -> Tensor:
        if self.store.is_cpu:
            return send(self.store.numpy().take(rows, axis=0), self.device)
        return self.store[send(rows, self.device)]

    def _normalise(self, images: Tensor) -> Tensor:
        assert self.mean is not None
        assert self.std is not None
        return images.sub_(self.mean).div_(self.std).permute(0, 3, 1, 2)

    def plain(self, rows: np.ndarray) -> Tensor:
        batch = self._gather(rows)
        return batch if batch.ndim == 2 else self._normalise(batch / 255)

    def for_training(self, rows: np.ndarray, random: np.random.Generator) -> Tensor:
        if self.original_sizes is None:
            return self.plain(rows)
        draws = draw(random, self.original_sizes[rows], self.store.shape[1])
        if self.device != "cpu":
            return self._normalise(on_device.augment(self._gather(rows), draws))
        from benchmark.inputs.augment import on_cpu  # Compiles on first use.

        assert self.mean is not None
        assert self.std is not None
        images = on_cpu.augment(
            self.store.numpy(), rows, draws, self.mean.tolist(), self.std.tolist()
        )
        return torch.from_numpy(images).permute(0, 3, 1, 2)


def uses_own_pixels(dataset: Dataset, protocol: Protocol) -> bool:
    """Small networks take digits as they are, or every n-th pixel of them, with no cache."""
    return (
        dataset.pixels is not None
        and protocol.backbone in SMALL_NETWORKS
        and not (protocol.augment or protocol.frozen)
        and dataset.pixels.shape[1] % protocol.image_size == 0
    )


def open_inputs(dataset: Dataset, protocol: Protocol, cache_dir: Path, device: str) -> Inputs:
    """Fills the caches that it needs, if no one has."""
    size = protocol.image_size
    if protocol.frozen:
        cache = cache_embeddings(
            dataset, protocol.backbone, protocol.weights, size, cache_dir, device
        )
        return Inputs(_placed(cache.vectors, device), device, embedder_id=cache.weights_id)
    if dataset.pixels is not None and uses_own_pixels(dataset, protocol):
        stride = dataset.pixels.shape[1] // size
        pixels = np.ascontiguousarray(dataset.pixels[:, ::stride, ::stride])
        return Inputs(_placed(pixels, device), device, resize="subsample")
    images = cache_images(dataset, size, cache_dir)
    sizes = images.original_sizes if protocol.augment else None
    return Inputs(_placed(images.pixels, device), device, sizes)


def _placed(array: np.ndarray, device: str) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.startswith("cuda"):
        room = torch.cuda.get_device_properties(device).total_memory
        return tensor.to(device) if array.nbytes < _RESIDENT_SHARE * room else tensor
    return tensor
