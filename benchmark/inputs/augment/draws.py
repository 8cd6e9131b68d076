"""Draw each image's crop, flip, colour jitter and greyscale, with torchvision's distributions."""

from dataclasses import dataclass

import numpy as np

# These number the four changes of colour, in `orders` and along the last axis of `amounts`.
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
GREY_WEIGHTS = (0.2989, 0.587, 0.114)  # of red, green and blue in a pixel's grey value
# These are the settings of DomainBed's RandomResizedCrop, ColorJitter and RandomGrayscale.
_CROP_AREA_RANGE = (0.7, 1.0)
_CROP_ASPECT_RANGE = (3 / 4, 4 / 3)
_CROP_TRIES = 10
_JITTER = 0.3  # the most that an amount differs from its neutral value
_GREY_PROBABILITY = 0.1


# These amounts of brightness, contrast, saturation and hue leave an image unchanged.
_NEUTRAL_AMOUNTS = np.array([1, 1, 1, 0])


@dataclass(frozen=True)
class AugmentationParameters:
    """The random parameters of the augmentation of one batch."""

    boxes: np.ndarray  # [image, (top, left, height, width)], in the cached square's pixels
    flips: np.ndarray  # whether each image is mirrored
    orders: np.ndarray  # [image, 4]: the order of the four changes of colour
    amounts: np.ndarray  # [image, (brightness, contrast, saturation, hue)]
    greys: np.ndarray  # whether each image is turned grey


def draw_parameters(
    random: np.random.Generator, original_sizes: np.ndarray, size: int
) -> AugmentationParameters:
    """Draw the augmentation of images with these original sizes, cached at `size` pixels.

    `original_sizes` is [image, (height, width)]. The cache holds each image as a square.
    """
    count = len(original_sizes)
    return AugmentationParameters(
        boxes=_draw_crop_boxes(random, original_sizes, size),
        flips=random.random(count) < 0.5,
        orders=random.random((count, 4)).argsort(1),
        amounts=(random.uniform(-_JITTER, _JITTER, (count, 4)) + _NEUTRAL_AMOUNTS).astype(
            np.float32
        ),
        greys=random.random(count) < _GREY_PROBABILITY,
    )


def _draw_crop_boxes(
    random: np.random.Generator, original_sizes: np.ndarray, size: int
) -> np.ndarray:
    """Draw crop boxes, whose area and aspect refer to the image before it was made square."""
    count = len(original_sizes)
    original_aspect = original_sizes[:, 1:] / original_sizes[:, :1]
    area = random.uniform(*_CROP_AREA_RANGE, (count, _CROP_TRIES))
    aspect = np.exp(
        random.uniform(
            np.log(_CROP_ASPECT_RANGE[0]), np.log(_CROP_ASPECT_RANGE[1]), (count, _CROP_TRIES)
        )
    )
    tried_extents = np.sqrt(
        np.stack([area * original_aspect / aspect, area * aspect / original_aspect], axis=-1)
    )
    tried_extents = np.round(tried_extents * size)
    fits = (tried_extents <= size).all(-1)
    # Where no try fits, the largest central crop of an allowed aspect stands in.
    central_extent = np.round(
        size
        * np.minimum(
            1,
            np.hstack(
                [original_aspect / _CROP_ASPECT_RANGE[0], _CROP_ASPECT_RANGE[1] / original_aspect]
            ),
        )
    )
    has_fit = fits.any(1, keepdims=True)
    extent = (
        np.where(has_fit, tried_extents[np.arange(count), fits.argmax(1)], central_extent)
        .clip(1)
        .astype(int)
    )
    corner = np.where(has_fit, random.integers(size - extent + 1), (size - extent) // 2)
    return np.hstack([corner, extent])
