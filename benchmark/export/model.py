"""An exported model, ready to predict."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmark.devices import without_tf32
from benchmark.export.feeds import OnUnreadable, feed_of
from benchmark.export.network import Network


class ExportedModel:
    """`recorded` has a single run's accuracies and losses on each domain, by its short name.

    `module` is a plain `nn.Module`, to probabilities from what `preprocessing.pixels` gives, or for
    a table, `preprocessing.samples`.
    """

    def __init__(
        self, description: dict[str, Any], module: Network, batch_size: int, device: str
    ) -> None:
        self.classes: list[str] = description["classes"]
        self.recorded: dict[str, dict[str, float]] = description["recorded"]
        self.provenance: dict[str, Any] = description["provenance"]
        self.preprocessing = feed_of(description["preprocessing"])
        self.module, self._batch_size, self._device = module, batch_size, device

    def predict(self, images: Any, *, shuffle: bool = True) -> list[str]:
        """The most probable class of each PIL image or file; or of each row of a table."""
        probabilities = self.probabilities(images, shuffle=shuffle)
        return [self.classes[index] for index in probabilities.argmax(1)]

    def probabilities(
        self,
        images: Any,
        *,
        shuffle: bool = True,
        on_unreadable: OnUnreadable | None = None,
    ) -> np.ndarray:
        """[image, class], in the order given.

        Batches are formed in a fixed shuffled order, because MTL and ARM look at the whole batch
        and never saw one that was sorted by class. An unreadable file is an error, unless
        `on_unreadable(file, reason)` is given; then its row is NaN.
        """
        pictures = self.preprocessing.samples(images)
        result = np.full((len(pictures), len(self.classes)), np.nan)
        with torch.no_grad(), without_tf32():
            for rows, pixels in self._batches(pictures, shuffle, on_unreadable):
                result[rows] = self.module.logits(pixels).cpu().double().softmax(2).mean(0).numpy()
        return result

    def views(
        self, pictures: Sequence[Any], on_unreadable: OnUnreadable | None = None
    ) -> tuple[list[int], list[tuple[np.ndarray, np.ndarray]]]:
        """The places of the readable pictures, and each member's features and own logits there."""
        places: list[int] = []
        parts: list[list[tuple[Tensor, Tensor]]] = [[] for _ in self.module.members]
        with torch.no_grad(), without_tf32():
            for rows, pixels in self._batches(pictures, True, on_unreadable):
                places += rows
                for found, (member, x) in zip(parts, self.module.fed(pixels), strict=True):
                    features, logits = member.algorithm.features_and_logits(x)
                    found.append((features.cpu(), logits.cpu()))
        views = []
        while parts and places:  # Each member's batches are freed as they are joined.
            features, logits = map(torch.cat, zip(*parts.pop(0), strict=True))
            views.append((features.numpy(), logits.numpy()))
        return places, views

    def _batches(
        self, pictures: Sequence[Any], shuffle: bool, on_unreadable: OnUnreadable | None
    ) -> Iterator[tuple[list[int], Tensor]]:
        count = len(pictures)
        order = np.random.RandomState(0).permutation(count) if shuffle else np.arange(count)
        readable = self.preprocessing.arrays(pictures, order.tolist(), on_unreadable)
        while batch := dict(islice(readable, self._batch_size)):
            yield list(batch), torch.from_numpy(np.stack(list(batch.values()))).to(self._device)
