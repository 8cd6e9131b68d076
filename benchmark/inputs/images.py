"""Hold the images of a data set, or of a site: a new domain that a saved model is applied to."""

import io
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageOps

from benchmark.common.errors import UserError
from benchmark.config import TrainingProtocol
from benchmark.data.cache import resize_sample
from benchmark.data.dataset import Dataset, file_hashes
from benchmark.data.images import (
    UnreadableImageError,
    as_rgb,
    read_image,
    unreadable_files_error,
)
from benchmark.data.ranges import stated_ranges
from benchmark.data.screening import find_unreadable, survey_files
from benchmark.inputs.samples import Samples

_THUMBNAIL_SIDE = 112


class Images(Samples):
    """Images, each of which is a path or a PIL image."""

    noun = "image"  # what messages call one sample
    id_heading = "path"  # the name of the id column in a file of predictions

    @classmethod
    def from_dataset(cls, protocol: TrainingProtocol, dataset: Dataset) -> Self:
        if dataset.values is not None:
            raise UserError(
                f"{dataset.name} holds a table. Set preset=table, or leave the preset out."
            )
        return cls(protocol, items=dataset.paths)

    def ids(self) -> Sequence[str]:
        return self.items

    def only_readable(self, cache_dir: Path, may_skip: bool = True) -> Self:
        """Return the images that can be read. Without `may_skip`, refuse any that can't.

        A manifest's columns (`cells` and `id_columns`) are dropped, as they may no longer line up.
        """
        reasons = find_unreadable(self.items, cache_dir)
        if not (readable := [file for file in self.items if file not in reasons]):
            path, reason = next(iter(reasons.items()))
            raise UserError(
                f"No image of the site {self.name} can be read, such as {path}: {reason}. Save "
                "them as JPEG or PNG."
            )
        if reasons and not may_skip:
            raise unreadable_files_error(reasons)
        return replace(self, items=readable, cells={}, id_columns={})

    def hashes(self, cache_dir: Path) -> np.ndarray:
        """Return an integer hash of each file's content."""
        return file_hashes(survey_files(self.items, cache_dir))

    def pixels(self, source: Image.Image | str | os.PathLike[str]) -> np.ndarray:
        """Return one image as a saved model takes it: uint8 [size, size, channel]."""
        preprocessing = self.preprocessing
        size, channels = preprocessing["size"], preprocessing["channels"]
        stated = stated_ranges(self.protocol.pixel_range)
        ranges = stated or preprocessing.get("ranges", {})
        if isinstance(source, Image.Image):
            upright = ImageOps.exif_transpose(source)
            upright.format = source.format  # It tells 32-bit values from 16-bit ones.
            image = as_rgb(upright, ranges)
        else:
            image = read_image(os.fspath(source), ranges)
        if channels == "L":
            image = image.convert("L")
        pixels = None
        if preprocessing["resize"] == "subsample":
            pixels = subsample_pixels(_as_array(image), size)
        if pixels is None:
            pixels = _as_array(image.resize((size, size), Image.Resampling.BILINEAR))
        return pixels[..., : len(channels)]

    def thumbnail(self, dataset: Dataset, row: int) -> bytes | None:
        """Return a small JPEG of one of the data set's images, or None if it can't be read."""
        # Tiny images keep their pixels, which the page enlarges without a blur.
        size = _THUMBNAIL_SIDE if dataset.pixels is None else dataset.pixels.shape[1]
        try:
            pixels, _ = resize_sample(dataset, min(size, _THUMBNAIL_SIDE), row)
        except UnreadableImageError:
            return None
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=90, subsampling=0)
        return file.getvalue()


def _as_array(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def subsample_pixels(pixels: np.ndarray, size: int) -> np.ndarray | None:
    """Take every n-th pixel of [..., height, width, channel] to get a square of `size`.

    Return None if no stride gives that square.
    """
    height, width = pixels.shape[-3:-1]
    stride, remainder = divmod(width, size)
    return None if remainder or height != width else pixels[..., ::stride, ::stride, :]
