"""What training, planning, exporting and predicting ask of a kind of input.

torch is imported late here and for tables, since a blend of estimators needs none.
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
class Demands:
    """What a sweep will take, told by networks of the right size with random weights."""

    trained: Backbone
    input_shape: tuple[int, ...]
    cache_bytes: int = 0  # still to be filled
    n_to_encode: int = 0  # samples still to pass through the frozen network


@dataclass(eq=False)
class Samples(ABC):
    """Inputs of one kind, and how they are read, encoded, shown and exported.

    It begins empty. `of`, `read` and `given` return some samples, and `load` readies it to train.
    """

    kind: ClassVar[str]
    noun: ClassVar[str]
    id_heading: ClassVar[str]  # in predictions
    is_vector: ClassVar[bool] = True  # as a learner sees it, which makes a run small

    protocol: Protocol
    preprocessing: Stored = field(default_factory=dict)  # how a model wants them
    items: Any = ()
    name: str = ""  # of their site
    cells: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column; any may be empty
    id_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # for predictions
    tensors: Mapping[str, np.ndarray] = field(default_factory=dict)  # as `reader` gave them

    def __len__(self) -> int:
        return len(self.items)

    def column(self, name: str) -> Sequence[str]:
        by_key = {column_key(key): values for key, values in self.cells.items()}
        return by_key.get(column_key(name), [""] * len(self))

    def for_model(self, empty: Samples) -> Self:
        """The same inputs, to be prepared as a model's own `samples` say."""
        own = copy(self)  # With what it has worked out, such as embeddings.
        own.protocol, own.preprocessing = empty.protocol, empty.preprocessing
        return own

    def groups(self, column: str) -> np.ndarray:
        return group_codes(self.column(column))

    @property
    def warnings(self) -> list[str]:
        """Of what is lost in reading them."""
        return []

    @abstractmethod
    def of(self, dataset: Dataset) -> Self:
        """Refuses a data set of another kind."""

    @abstractmethod
    def read(self, path: Path, names: ColumnNames) -> Self:
        """A site's, which need no labels."""

    @abstractmethod
    def given(self, inputs: Any) -> Self:
        """From what a program hands to a model."""

    @abstractmethod
    def ids(self) -> Sequence[Any]: ...

    def readable(self, cache_dir: Path, may_skip: bool = True) -> Self:
        return self

    @abstractmethod
    def hashes(self, cache_dir: Path) -> np.ndarray:
        """As a data set's `contents`."""

    @abstractmethod
    def batches(self, order: np.ndarray, on_unreadable: OnUnreadable | None) -> Iterator[Batch]:
        """The places of the readable ones, and the array that an exported model takes."""

    @abstractmethod
    def noise(self, count: int) -> np.ndarray:
        """Such arrays, at random."""

    def thumbnail(self, dataset: Dataset, row: int) -> bytes | None:
        """What the page shows of it: a JPEG, or a text in UTF-8."""
        return None

    # Training.

    @abstractmethod
    def demands(self, dataset: Dataset, cache_dir: Path) -> Demands:
        """It fetches no weights, and fills no cache."""

    @abstractmethod
    def unlike(self, config: Stored, environment: Stored) -> str:
        """What sets these apart from a stored run's inputs, though its name does not; or empty."""

    def frozen_twin(self) -> Backbone | None:
        """A network as large as the frozen one, if there is one."""
        return None

    @abstractmethod
    def load(self, dataset: Dataset, cache_dir: Path, device: str) -> Self:
        """Fills the caches that it needs, if no one has."""

    def fetch_weights(self, dataset: Dataset, cache_dir: Path) -> None:
        """Those that runs will need."""
        self.backbone(self.demands(dataset, cache_dir).input_shape)

    def prepare(self, dataset: Dataset, cache_dir: Path, device: str) -> None:
        """Fetch the weights and fill the caches, before any run needs them."""
        self.fetch_weights(dataset, cache_dir)
        replace(self).load(dataset, cache_dir, "cpu")

    def _hold(self, values: np.ndarray, device: str, weights_id: str = "") -> Self:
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
        """Learn from a run's own training rows whatever must be learnt."""

    def backbone(self, input_shape: Sequence[int]) -> Backbone:
        """The network to train, with its first weights."""
        return backbones.build_backbone("mlp", "random", input_shape, self.protocol.hidden)

    def normalise_for(self, backbone: Backbone) -> None: ...  # noqa: B027

    def _gather(self, rows: np.ndarray) -> Tensor:
        from benchmark.devices import send

        if self.store.is_cpu:
            return send(self.store.numpy().take(rows, axis=0), self.device)
        return self.store[send(rows, self.device)]

    def batch(self, rows: np.ndarray, random: np.random.Generator | None = None) -> Tensor:
        """With `random`, augmented where the protocol says so."""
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
        """What a model needs beside a run's trained weights: preprocessing, and frozen ones."""

    def reader(self) -> Mapping[str, np.ndarray]:
        """The weights that making `batches` takes, which all of a model's members share."""
        return {}

    @abstractmethod
    def encoder(self, description: Stored, tensor_names: Iterable[str]) -> nn.Module:
        """A model's way from arrays to a learner's input. The tensors go into its `network`."""

    def restore(self, description: Stored, tensor_names: Iterable[str]) -> Backbone:
        """A model's trained network, with the named tensors still to load. It fetches nothing."""
        return Samples.backbone(self, description["task"]["input_shape"])
