"""Each image's crop, flip, colour jitter and greyscale, with torchvision's distributions."""

from dataclasses import dataclass

import numpy as np

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
GREY_WEIGHTS = (0.2989, 0.587, 0.114)
_AREA, _ASPECT, _CROP_TRIES = (0.7, 1.0), (3 / 4, 4 / 3), 10
_JITTER, _GREY_SHARE = 0.3, 0.1


@dataclass(frozen=True)
class Draws:
    boxes: np.ndarray  # [image, (top, left, height, width)], in the cached square's pixels
    flips: np.ndarray
    orders: np.ndarray  # [image, 4]: the order of the four changes of colour
    amounts: np.ndarray  # [image, (brightness, contrast, saturation, hue)]
    greys: np.ndarray


def draw(random: np.random.Generator, original_sizes: np.ndarray, size: int) -> Draws:
    count = len(original_sizes)
    return Draws(
        boxes=_boxes(random, original_sizes, size),
        flips=random.random(count) < 0.5,
        orders=random.random((count, 4)).argsort(1),
        amounts=(random.uniform(-_JITTER, _JITTER, (count, 4)) + np.array([1, 1, 1, 0])).astype(
            np.float32
        ),
        greys=random.random(count) < _GREY_SHARE,
    )


def _boxes(random: np.random.Generator, original_sizes: np.ndarray, size: int) -> np.ndarray:
    """Area and aspect are those of the image as it was before it was made square."""
    count = len(original_sizes)
    shape = original_sizes[:, 1:] / original_sizes[:, :1]
    area = random.uniform(*_AREA, (count, _CROP_TRIES))
    aspect = np.exp(random.uniform(np.log(_ASPECT[0]), np.log(_ASPECT[1]), (count, _CROP_TRIES)))
    tries = np.sqrt(np.stack([area * shape / aspect, area * aspect / shape], axis=-1))
    tries = np.round(tries * size)
    fits = (tries <= size).all(-1)
    # Where no try fits, the largest central crop of an allowed aspect stands in.
    central = np.round(size * np.minimum(1, np.hstack([shape / _ASPECT[0], _ASPECT[1] / shape])))
    found = fits.any(1, keepdims=True)
    extent = np.where(found, tries[np.arange(count), fits.argmax(1)], central).clip(1).astype(int)
    corner = np.where(found, random.integers(size - extent + 1), (size - extent) // 2)
    return np.hstack([corner, extent])
