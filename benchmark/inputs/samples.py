"""The base class that holds the inputs of one data set or one site.

A *site* is a new domain, such as a hospital, that a saved model is applied to. The *protocol* holds
the training settings that all runs of a sweep share.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from benchmark.config import TrainingProtocol
from benchmark.data.dataset import Dataset, group_codes
from benchmark.data.names import column_key

# A part of a run's or a model's JSON files.
Stored = Mapping[str, Any]


@dataclass(eq=False)
class Samples(ABC):
    """The inputs of one data set or one site, with the settings by which they are preprocessed."""

    noun: ClassVar[str]  # what messages call one sample
    id_heading: ClassVar[str]  # the name of the id column in predictions

    protocol: TrainingProtocol
    preprocessing: Stored = field(default_factory=dict)  # as a saved model specifies it
    items: Any = ()  # one for each sample: an image, a path or a row of values
    # A saved model's weights for preprocessing, such as those of a text encoder.
    tensors: Mapping[str, np.ndarray] = field(default_factory=dict)

    # Only a site has these.
    name: str = ""
    # This is the text of its file's cells, such as labels, by column. Any cell may be empty.
    cells: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # These columns identify its samples, and are copied into a file of predictions.
    id_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    @abstractmethod
    def from_dataset(cls, protocol: TrainingProtocol, dataset: Dataset) -> Self:
        """Return the samples of a data set, and refuse a data set of another kind."""

    def __len__(self) -> int:
        return len(self.items)

    @abstractmethod
    def ids(self) -> Sequence[Any]:
        """Return what identifies each sample in a file of predictions."""

    @abstractmethod
    def hashes(self, cache_dir: Path) -> np.ndarray:
        """Return a hash of each sample's content, comparable with a data set's."""

    def groups(self, column: str) -> np.ndarray:
        """Return a column's values as integer codes, with -1 for an empty cell or no column.

        These are the subgroups of a worst-group metric, and not the groups that share a split.
        """
        # A key is a name without its case and meaningless punctuation.
        by_key = {column_key(name): values for name, values in self.cells.items()}
        return group_codes(by_key.get(column_key(column), [""] * len(self)))

    def only_readable(self, cache_dir: Path, may_skip: bool = True) -> Self:
        """Return the samples that can be read. Without `may_skip`, refuse any that can't."""
        return self

    def with_preprocessing_of(self, other: "Samples") -> Self:
        """Return the same inputs with the protocol and preprocessing of `other`."""
        result = copy(self)  # The copy keeps what was computed, such as embeddings.
        result.protocol = other.protocol
        result.preprocessing = other.preprocessing
        return result

    @property
    def warnings(self) -> list[str]:
        """Warnings of anything that was lost in reading the inputs."""
        return []

    def thumbnail(self, dataset: Dataset, row: int) -> bytes | None:
        """Return a sample's preview for the HTML report: a JPEG, a text in UTF-8, or None."""
        return None
