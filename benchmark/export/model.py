"""An exported model, ready to predict."""

import os
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from algorithms import Algorithm
from benchmark.common.errors import UserError
from benchmark.data.images import UnreadableImageError
from benchmark.data.screening import each_image
from benchmark.inputs.preprocessing import Picture, Preprocessing

OnUnreadable = Callable[[Any, str], None]


class ExportedModel:
    """`recorded` has the run's accuracies and losses on each domain, by its short name."""

    def __init__(
        self,
        description: dict[str, Any],
        preprocessing: Preprocessing,
        encoder: nn.Module,
        algorithm: Algorithm,
        batch_size: int,
        device: str,
    ) -> None:
        self.classes: list[str] = description["classes"]
        self.recorded: dict[str, dict[str, float]] = description["recorded"]
        self.provenance: dict[str, Any] = description["provenance"]
        self.preprocessing = preprocessing
        self._encoder, self._algorithm = encoder, algorithm
        self._batch_size, self._device = batch_size, device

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
        result = np.full((count, len(self.classes)), np.nan)
        while batch := dict(islice(readable, self._batch_size)):
            logits = self._logits(torch.from_numpy(np.stack(list(batch.values()))))
            result[list(batch)] = logits.cpu().double().softmax(1).numpy()
        return result

    @torch.no_grad()
    def _logits(self, pixels: Tensor) -> Tensor:
        return self._algorithm.predict(self._encoder(pixels.to(self._device)))
