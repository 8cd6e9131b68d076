"""From an image to the pixels that a run's evaluation saw."""

import os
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
    mean: list[float]
    std: list[float]

    def pixels(self, picture: Picture) -> np.ndarray:
        """uint8 [size, size, channel]"""
        if isinstance(picture, Image.Image):
            image = as_rgb(ImageOps.exif_transpose(picture))
        else:
            image = read_image(os.fspath(picture))
        if self.channels == "L":
            image = image.convert("L")
        stride, rest = divmod(image.width, self.size)
        if self.resize == "subsample" and image.width == image.height and not rest:
            pixels = np.asarray(image)[::stride, ::stride]
        else:
            pixels = np.asarray(image.resize((self.size, self.size), Image.Resampling.BILINEAR))
        return np.atleast_3d(pixels)[..., : len(self.channels)]
