"""An exported model, ready to predict."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from benchmark.common.errors import UserError
from benchmark.data.images import UnreadableImageError
from benchmark.data.screening import each_image
from benchmark.export.network import Network
from benchmark.inputs.preprocessing import Picture, Preprocessing

OnUnreadable = Callable[[Any, str], None]


class ExportedModel:
    """`recorded` has a single run's accuracies and losses on each domain, by its short name.

    `module` is a plain `nn.Module`, from what `preprocessing.pixels` gives to probabilities.
    """

    def __init__(
        self, description: dict[str, Any], module: Network, batch_size: int, device: str
    ) -> None:
        self.classes: list[str] = description["classes"]
        self.recorded: dict[str, dict[str, float]] = description["recorded"]
        self.provenance: dict[str, Any] = description["provenance"]
        self.preprocessing = Preprocessing(**description["preprocessing"])
        self.module, self._batch_size, self._device = module, batch_size, device

    def predict(self, images: Iterable[Picture], *, shuffle: bool = True) -> list[str]:
        """The most probable class of each PIL image or file."""
        probabilities = self.probabilities(images, shuffle=shuffle)
        return [self.classes[index] for index in probabilities.argmax(1)]

    def probabilities(
        self,
        images: Iterable[Picture],
        *,
        shuffle: bool = True,
        on_unreadable: OnUnreadable | None = None,
    ) -> np.ndarray:
        """[image, class], in the order given.

        Batches are formed in a fixed shuffled order, because MTL and ARM look at the whole batch
        and never saw one that was sorted by class. An unreadable file is an error, unless
        `on_unreadable(file, reason)` is given; then its row is NaN.
        """
        if isinstance(images, Image.Image | str | os.PathLike):
            raise UserError("Give a list of images or files, such as [image].")
        pictures = list(images)
        result = np.full((len(pictures), len(self.classes)), np.nan)
        with torch.no_grad():
            for rows, pixels in self._batches(pictures, shuffle, on_unreadable):
                result[rows] = self.module.logits(pixels).cpu().double().softmax(2).mean(0).numpy()
        return result

    def views(
        self, pictures: Sequence[Picture], on_unreadable: OnUnreadable | None = None
    ) -> tuple[list[int], list[tuple[np.ndarray, np.ndarray]]]:
        """The places of the readable pictures, and each member's features and own logits there."""
        places: list[int] = []
        parts: list[list[tuple[Tensor, Tensor]]] = [[] for _ in self.module.members]
        with torch.no_grad():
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
        self, pictures: Sequence[Picture], shuffle: bool, on_unreadable: OnUnreadable | None
    ) -> Iterator[tuple[list[int], Tensor]]:
        for picture in pictures:
            if not isinstance(picture, Image.Image | str | os.PathLike):
                raise UserError(f"Give PIL images or paths, not {type(picture).__name__}.")
            if isinstance(picture, Image.Image):
                picture.load()  # Here, since threads can't share a file that is half read.
        count = len(pictures)
        order = np.random.RandomState(0).permutation(count) if shuffle else np.arange(count)

        def prepare(row: int) -> tuple[int, np.ndarray | None]:
            try:
                return row, self.preprocessing.pixels(pictures[row])
            except UnreadableImageError as error:
                if on_unreadable is None:
                    raise UserError(
                        f"{pictures[row]} can't be read: {error}. Mend it or leave it out."
                    ) from None
                on_unreadable(pictures[row], str(error))
                return row, None

        prepared = each_image(prepare, order.tolist(), "Predicting")
        readable = ((row, pixels) for row, pixels in prepared if pixels is not None)
        while batch := dict(islice(readable, self._batch_size)):
            yield list(batch), torch.from_numpy(np.stack(list(batch.values()))).to(self._device)
