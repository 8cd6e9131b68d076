"""What training, planning and export ask of a kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from benchmark.backbones import Backbone
from benchmark.config import Protocol
from benchmark.data.dataset import Dataset
from benchmark.devices import send

# A cache that takes more of a GPU's memory than this stays on the host.
_RESIDENT_SHARE = 1 / 8
Stored = Mapping[str, Any]


class Inputs:
    """A data set's samples as batches on the device. These are vectors, served as they are."""

    resize = "bilinear"
    recorded: Stored = MappingProxyType({})  # for the run's config

    def __init__(self, samples: np.ndarray, device: str, weights_id: str = "") -> None:
        self.store, self.device, self.weights_id = torch.from_numpy(samples), device, weights_id
        if device.startswith("cuda"):
            room = torch.cuda.get_device_properties(device).total_memory
            self.store = self.store.to(device if samples.nbytes < _RESIDENT_SHARE * room else "cpu")

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one sample as a network takes it."""
        return (self.store.shape[-1], *self.store.shape[1:-1])

    def fit(self, training_rows: np.ndarray) -> None:
        """Learn from a run's own training rows whatever must be learnt, and set `recorded`."""

    def normalise_for(self, backbone: Backbone) -> None:
        pass

    def gather(self, rows: np.ndarray) -> Tensor:
        if self.store.is_cpu:
            return send(self.store.numpy().take(rows, axis=0), self.device)
        return self.store[send(rows, self.device)]

    def plain(self, rows: np.ndarray) -> Tensor:
        return self.gather(rows)

    def for_training(self, rows: np.ndarray, random: np.random.Generator) -> Tensor:
        return self.plain(rows)


@dataclass(frozen=True)
class Demands:
    """What a sweep will take, told by networks of the right size with random weights."""

    trained: Backbone
    input_shape: tuple[int, ...]
    cache_bytes: int  # still to be filled
    n_to_encode: int = 0  # samples still to pass through the frozen network


@dataclass(frozen=True)
class InputKind(ABC):
    protocol: Protocol
    name: ClassVar[str]

    @abstractmethod
    def open(self, dataset: Dataset, cache_dir: Path, device: str) -> Inputs:
        """Fills the caches that it needs, if no one has."""

    @abstractmethod
    def prepare(self, dataset: Dataset, cache_dir: Path, device: str) -> None:
        """Fill the caches and fetch the weights, before any run needs them."""

    @abstractmethod
    def demands(self, dataset: Dataset, cache_dir: Path) -> Demands:
        """It fetches no weights, and fills no cache."""

    def frozen_twin(self) -> Backbone | None:
        """A network as large as the frozen one, if there is one."""
        return None

    @abstractmethod
    def backbone(self, input_shape: Sequence[int]) -> Backbone:
        """The network to train, with its first weights."""

    @abstractmethod
    def export(
        self, config: Stored, environment: Stored, weights_file: Path | None
    ) -> tuple[Stored, Mapping[str, Tensor]]:
        """What an export needs beside a run's trained weights: preprocessing, and frozen ones."""

    @abstractmethod
    def encoder(self, description: Stored, tensor_names: Iterable[str]) -> nn.Module:
        """An export's way from uint8 images to the algorithm's input.

        The named tensors are still to load, into its `network`.
        """

    @abstractmethod
    def restore(self, description: Stored, tensor_names: Iterable[str]) -> Backbone:
        """An export's trained network, with the named tensors still to load. It fetches nothing."""
