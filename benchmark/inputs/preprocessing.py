"""From an image to the pixels that a run's evaluation saw."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from benchmark.data.images import as_rgb, read_image

Picture = Image.Image | str | os.PathLike[str]


@dataclass(frozen=True)
class Preprocessing:
    """A network takes (pixels / 255 - mean) / std."""

    size: int
    resize: str  # bilinear; or subsample, every n-th pixel of a square that size divides
    channels: str  # RGB; for the MNIST sets, RG or L
    mean: Sequence[float]
    std: Sequence[float]

    def pixels(self, picture: Picture) -> np.ndarray:
        """uint8 [size, size, channel]"""
        if isinstance(picture, Image.Image):
            image = as_rgb(ImageOps.exif_transpose(picture))
        else:
            image = read_image(os.fspath(picture))
        if self.channels == "L":
            image = image.convert("L")
        kept = subsampled(_array(image), self.size) if self.resize == "subsample" else None
        if kept is None:
            kept = _array(image.resize((self.size, self.size), Image.Resampling.BILINEAR))
        return kept[..., : len(self.channels)]


def _array(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def subsampled(pixels: np.ndarray, size: int) -> np.ndarray | None:
    """Every n-th pixel of [..., height, width, channel]; None unless that makes `size` square."""
    height, width = pixels.shape[-3:-1]
    stride, rest = divmod(width, size)
    return None if rest or height != width else pixels[..., ::stride, ::stride, :]
