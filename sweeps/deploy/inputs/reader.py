"""The base class that reads a new site in the way that a model or a data set requires."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.data.names import ColumnNames
from benchmark.inputs.samples import Samples

# It is called with an input that can't be read, and the reason.
OnUnreadable = Callable[[Any, str], None]
# Some samples' positions in their site, and their arrays.
IndexedBatch = tuple[np.ndarray, np.ndarray]


class SiteReader(ABC):
    """A reader of new sites, which get the protocol and the preprocessing of a template."""

    def __init__(self, template: Samples) -> None:
        self.template = template

    @abstractmethod
    def read_path(self, path: Path, names: ColumnNames) -> Samples:
        """Read a site's samples from a file or a folder. They need no labels."""

    @abstractmethod
    def read_objects(self, inputs: Any) -> Samples:
        """Read samples from the Python objects that a program passes to a model."""

    @abstractmethod
    def batches(
        self, site: Samples, order: np.ndarray, on_unreadable: OnUnreadable | None
    ) -> Iterator[IndexedBatch]:
        """Yield the site's readable samples in this order, as an exported model's input."""

    @abstractmethod
    def random_batch(self, count: int) -> np.ndarray:
        """Return a random array of `count` inputs, in the form that `batches` yields."""

    def check_onnx_possible(self) -> None:  # noqa: B027
        """Refuse inputs that an ONNX file could not take."""

    def tensors_to_store(self) -> Mapping[str, np.ndarray]:
        """Return the weights that `batches` needs, which all of a model's members share."""
        return {}
