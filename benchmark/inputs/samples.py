"""The interface that training, planning, exporting and predicting use for any kind of input.

torch is imported lazily here and for tables, since a blend of estimators does not need it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from benchmark import backbones
from benchmark.config import Protocol
from benchmark.data.dataset import Dataset, group_codes
from benchmark.data.names import ColumnNames, column_key

if TYPE_CHECKING:
    from torch import Tensor, nn

    from benchmark.backbones import Backbone

# A cache that takes more of a GPU's memory than this stays on the host.
_RESIDENT_SHARE = 1 / 8
Stored = Mapping[str, Any]
OnUnreadable = Callable[[Any, str], None]
Batch = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class ResourceNeeds:
    """The resources that a sweep will need, with a random network of the right size."""

    trained: Backbone
    input_shape: tuple[int, ...]
    cache_bytes: int = 0  # still to be filled
    n_to_encode: int = 0  # samples still to pass through the frozen network


@dataclass(eq=False)
class Samples(ABC):
    """Inputs of one kind, and how they are read, encoded, shown and exported.

    An instance begins empty. `of`, `read` and `given` return one that holds samples, and `load`
    readies it for training.
    """

    kind: ClassVar[str]
    noun: ClassVar[str]
    id_heading: ClassVar[str]  # the name of the id column in predictions
    is_vector: ClassVar[bool] = True  # A learner sees a flat vector, which makes a run small.

    protocol: Protocol
    preprocessing: Stored = field(default_factory=dict)  # as a saved model specifies it
    items: Any = ()
    name: str = ""  # of their site
    cells: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column; any may be empty
    id_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # for predictions
    tensors: Mapping[str, np.ndarray] = field(default_factory=dict)  # as `reader` gave them

    def __len__(self) -> int:
        return len(self.items)

    def column(self, name: str) -> Sequence[str]:
        """Return the cells of the named column, or empty strings if there is no such column."""
        by_key = {column_key(key): values for key, values in self.cells.items()}
        return by_key.get(column_key(name), [""] * len(self))

    def for_model(self, empty: Samples) -> Self:
        """Return the same inputs with the protocol and preprocessing of a model's `samples`."""
        result = copy(self)  # The copy keeps what was computed, such as embeddings.
        result.protocol, result.preprocessing = empty.protocol, empty.preprocessing
        return result

    def groups(self, column: str) -> np.ndarray:
        """Return a column's values as integer codes, with -1 for an empty cell."""
        return group_codes(self.column(column))

    @property
    def warnings(self) -> list[str]:
        """Warnings of anything that was lost in reading the inputs."""
        return []

    @abstractmethod
    def of(self, dataset: Dataset) -> Self:
        """Return the samples of a data set, and refuse a data set of another kind."""

    @abstractmethod
    def read(self, path: Path, names: ColumnNames) -> Self:
        """Read a site's samples from a path. They need no labels."""

    @abstractmethod
    def given(self, inputs: Any) -> Self:
        """Return samples from the Python objects that a program passes to a model."""

    @abstractmethod
    def ids(self) -> Sequence[Any]:
        """Return what identifies each sample in a file of predictions."""

    def readable(self, cache_dir: Path, may_skip: bool = True) -> Self:
        """Return the samples that can be read. Without `may_skip`, refuse any that can't."""
        return self

    @abstractmethod
    def hashes(self, cache_dir: Path) -> np.ndarray:
        """Return a hash of each sample's content, comparable with a data set's."""

    @abstractmethod
    def batches(self, order: np.ndarray, on_unreadable: OnUnreadable | None) -> Iterator[Batch]:
        """Yield the readable samples in batches: their indices, and an exported model's input."""

    @abstractmethod
    def noise(self, count: int) -> np.ndarray:
        """Return a random array of `count` inputs, in the form that `batches` yields."""

    def thumbnail(self, dataset: Dataset, row: int) -> bytes | None:
        """Return a sample's preview for the HTML report: a JPEG, a text in UTF-8, or None."""
        return None

    # Training.

    @abstractmethod
    def resource_needs(self, dataset: Dataset, cache_dir: Path) -> ResourceNeeds:
        """Estimate what a sweep will need, without fetching weights or filling a cache."""

    @abstractmethod
    def difference_from_stored(self, config: Stored, environment: Stored) -> str:
        """Return how these inputs differ from a stored run's of the same name, or ""."""

    def dummy_frozen_network(self) -> Backbone | None:
        """Return a network as large as the frozen one, or None if nothing is frozen."""
        return None

    @abstractmethod
    def load(self, dataset: Dataset, cache_dir: Path, device: str) -> Self:
        """Make the data set ready for training, first filling any cache that is missing."""

    def fetch_weights(self, dataset: Dataset, cache_dir: Path) -> None:
        """Download the weights that the runs will need."""
        self.backbone(self.resource_needs(dataset, cache_dir).input_shape)

    def prepare(self, dataset: Dataset, cache_dir: Path, device: str) -> None:
        """Fetch the weights and fill the caches, before any run needs them."""
        self.fetch_weights(dataset, cache_dir)
        replace(self).load(dataset, cache_dir, "cpu")

    def _hold(self, values: np.ndarray, device: str, weights_id: str = "") -> Self:
        """Keep `values` as the source of batches, on the GPU if they are small enough."""
        import torch

        self.store, self.device, self.weights_id = torch.from_numpy(values), device, weights_id
        self.shape = (values.shape[-1], *values.shape[1:-1])  # as a network takes one
        self.recorded: dict[str, Any] = {}  # for the run's config, and from there for `export`
        self._encode: Callable[[Tensor], Tensor] = lambda batch: batch
        if device.startswith("cuda"):
            room = torch.cuda.get_device_properties(device).total_memory
            self.store = self.store.to(device if values.nbytes < _RESIDENT_SHARE * room else "cpu")
        return self

    def fit(self, training_rows: np.ndarray) -> None:  # noqa: B027
        """Fit any preprocessing to a run's own training rows."""

    def backbone(self, input_shape: Sequence[int]) -> Backbone:
        """Build the network to train, with its initial weights."""
        return backbones.build_backbone("mlp", "random", input_shape, self.protocol.hidden)

    def normalise_for(self, backbone: Backbone) -> None:  # noqa: B027
        """Set up the input normalisation that the backbone expects."""

    def _gather(self, rows: np.ndarray) -> Tensor:
        from benchmark.devices import to_device

        if self.store.is_cpu:
            return to_device(self.store.numpy().take(rows, axis=0), self.device)
        return self.store[to_device(rows, self.device)]

    def batch(self, rows: np.ndarray, random: np.random.Generator | None = None) -> Tensor:
        """Return these rows as a learner's input.

        They are augmented if `random` is given and the protocol asks for augmentation.
        """
        return self._encode(self._gather(rows))

    # Exporting.

    @property
    def needs_weights_file(self) -> bool:
        """Whether a model takes frozen weights from the file that the protocol named."""
        return False

    @abstractmethod
    def export(
        self, config: Stored, environment: Stored, weights_file: Path | None
    ) -> tuple[Stored, Mapping[str, Tensor]]:
        """Return the preprocessing and frozen weights that a model needs beside trained ones."""

    def reader(self) -> Mapping[str, np.ndarray]:
        """Return the weights that `batches` needs, which all of a model's members share."""
        return {}

    @abstractmethod
    def encoder(self, description: Stored, tensor_names: Iterable[str]) -> nn.Module:
        """Build the module that turns the arrays of `batches` into a learner's input.

        The named tensors are to be loaded into its `network`.
        """

    def restore(self, description: Stored, tensor_names: Iterable[str]) -> Backbone:
        """Build a saved model's network, to load the named tensors into. It fetches nothing."""
        return Samples.backbone(self, description["task"]["input_shape"])
