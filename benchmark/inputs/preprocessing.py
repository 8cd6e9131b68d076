"""From an image to the pixels that a run's evaluation saw."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from benchmark.data.images import as_rgb, read_image
from benchmark.data.ranges import Ranges, stated_ranges

Picture = Image.Image | str | os.PathLike[str]


@dataclass(frozen=True)
class Preprocessing:
    """A network takes (pixels / 255 - mean) / std."""

    size: int
    resize: str  # bilinear; or subsample, every n-th pixel of a square that size divides
    channels: str  # RGB; for the MNIST sets, RG or L
    mean: Sequence[float]
    std: Sequence[float]
    ranges: Ranges = field(default_factory=dict)  # black and white, in images of more than 8 bits

    def pixels(self, picture: Picture) -> np.ndarray:
        """uint8 [size, size, channel]"""
        if isinstance(picture, Image.Image):
            upright = ImageOps.exif_transpose(picture)
            upright.format = picture.format  # It tells 32-bit values from 16-bit ones.
            image = as_rgb(upright, self.ranges)
        else:
            image = read_image(os.fspath(picture), self.ranges)
        if self.channels == "L":
            image = image.convert("L")
        kept = subsampled(_array(image), self.size) if self.resize == "subsample" else None
        if kept is None:
            kept = _array(image.resize((self.size, self.size), Image.Resampling.BILINEAR))
        return kept[..., : len(self.channels)]


def ranges_of_run(config: Mapping[str, Any]) -> Ranges:
    """Those stated, or else those that its sources were read in."""
    return stated_ranges(config["protocol"].get("pixel_range", ())) or config.get("ranges", {})


def _array(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def subsampled(pixels: np.ndarray, size: int) -> np.ndarray | None:
    """Every n-th pixel of [..., height, width, channel]; None unless that makes `size` square."""
    height, width = pixels.shape[-3:-1]
    stride, rest = divmod(width, size)
    return None if rest or height != width else pixels[..., ::stride, ::stride, :]
