"""Augmentation in one compiled pass over each image, while it is in the processor's cache."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmark.common.compiling import jit
from benchmark.inputs.augment.draws import (
    BRIGHTNESS,
    CONTRAST,
    GREY_WEIGHTS,
    SATURATION,
    AugmentationParameters,
)

_f32 = np.float32
# These are the channels' weights in a pixel's grey level.
_RED_WEIGHT, _GREEN_WEIGHT, _BLUE_WEIGHT = map(_f32, GREY_WEIGHTS)
# These constants are float32, so that numba does not promote the arithmetic to float64.
_ZERO = _f32(0)
_ONE = _f32(1)
_SIX = _f32(6)
_compiled = partial(jit, fastmath=True)


def augment(
    pixels: np.ndarray,
    rows: np.ndarray,
    draws: AugmentationParameters,
    mean: Sequence[float],
    std: Sequence[float],
) -> np.ndarray:
    """Augment uint8 pixels[rows], and return normalised float32 [image, height, width, 3].

    `draws` holds the random choices for each of these images.
    """
    out = np.empty((len(rows), *pixels.shape[1:]), dtype=_f32)
    scale = np.broadcast_to(1 / np.array(std), 3).astype(_f32)
    shift = (-np.array(mean) * scale).astype(_f32)
    _augment_all(
        pixels,
        rows,
        draws.boxes,
        draws.flips,
        draws.orders,
        draws.amounts,
        draws.greys,
        scale,
        shift,
        out,
    )
    return out


@_compiled
def _augment_all(
    pixels: np.ndarray,
    rows: np.ndarray,
    boxes: np.ndarray,
    flips: np.ndarray,
    orders: np.ndarray,
    amounts: np.ndarray,
    greys: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each augmented image to `out`, with its channels normalised as value * scale + shift.

    For each image, `boxes` has the crop's (top, left, height, width), and `orders` the order of the
    four colour changes. `amounts` has their strengths: brightness, contrast, saturation and hue.
    `flips` and `greys` say whether the image is mirrored, and whether it is turned grey.
    """
    area = pixels.shape[1] * pixels.shape[2]
    red, green, blue = np.empty(area, _f32), np.empty(area, _f32), np.empty(area, _f32)
    for image in range(len(rows)):
        _crop(pixels[rows[image]], boxes[image], flips[image], red, green, blue)
        for change in orders[image]:
            amount = amounts[image, change]
            if change == BRIGHTNESS:
                _mix_with_grey(red, green, blue, amount, _ZERO, _ZERO)
            elif change == CONTRAST:
                _mix_with_grey(
                    red, green, blue, amount, _ZERO, (_ONE - amount) * _mean_grey(red, green, blue)
                )
            elif change == SATURATION:
                _mix_with_grey(red, green, blue, amount, _ONE - amount, _ZERO)
            else:
                _shift_hue(red, green, blue, amount)
        if greys[image]:
            _mix_with_grey(red, green, blue, _ZERO, _ONE, _ZERO)
        flat = out[image].reshape(-1)
        (scale_r, scale_g, scale_b), (shift_r, shift_g, shift_b) = scale, shift
        for i in range(area):
            flat[3 * i] = red[i] * scale_r + shift_r
            flat[3 * i + 1] = green[i] * scale_g + shift_g
            flat[3 * i + 2] = blue[i] * scale_b + shift_b


@_compiled
def _neighbours(index: int, extent: int, size: int) -> tuple[int, int, np.float32]:
    """Return the two source pixels of an output pixel, and the weight of the second.

    Along this axis, the crop has `extent` pixels and the output has `size`.
    """
    position = min(max((index + 0.5) * extent / size - 0.5, 0.0), extent - 1.0)
    before = int(position)
    return before, min(before + 1, extent - 1), _f32(position - before)


@_compiled
def _crop(
    image: np.ndarray,
    box: np.ndarray,
    flip: bool,
    red: np.ndarray,
    green: np.ndarray,
    blue: np.ndarray,
) -> None:
    """Crop, flip and resize bilinearly: first between two rows, then along the mixed row.

    The result is written to the flat arrays `red`, `green` and `blue`, with values from 0 to 1.
    """
    size = len(image)
    top, left, height, width = box
    source_rows = image.reshape(size, 3 * size)
    # Unsigned, so that numba need not check for negative indices.
    left_indices, right_indices = np.empty(size, np.uint32), np.empty(size, np.uint32)
    right_weights, mixed = np.empty(size, _f32), np.empty(3 * size, _f32)
    for x in range(size):
        before, after, right_weights[x] = _neighbours(size - 1 - x if flip else x, width, size)
        left_indices[x], right_indices[x] = 3 * (left + before), 3 * (left + after)
    mixed_green, mixed_blue = mixed[1:], mixed[2:]
    for y in range(size):
        before, after, share = _neighbours(y, height, size)
        upper, lower = source_rows[top + before], source_rows[top + after]
        upper_weight, lower_weight = (_ONE - share) / _f32(255), share / _f32(255)
        for i in range(3 * size):
            mixed[i] = upper_weight * _f32(upper[i]) + lower_weight * _f32(lower[i])
        reds, greens, blues = red[y * size :], green[y * size :], blue[y * size :]
        for x in range(size):
            a, b, share = left_indices[x], right_indices[x], right_weights[x]
            reds[x] = mixed[a] + share * (mixed[b] - mixed[a])
            greens[x] = mixed_green[a] + share * (mixed_green[b] - mixed_green[a])
            blues[x] = mixed_blue[a] + share * (mixed_blue[b] - mixed_blue[a])


@_compiled
def _clamp(value: np.float32) -> np.float32:
    return min(max(value, _ZERO), _ONE)


@_compiled
def _mean_grey(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.float32:
    """Return the image's mean grey level."""
    total = 0.0
    for i in range(len(red)):
        total += _RED_WEIGHT * red[i] + _GREEN_WEIGHT * green[i] + _BLUE_WEIGHT * blue[i]
    return _f32(total / len(red))


@_compiled
def _mix_with_grey(
    red: np.ndarray,
    green: np.ndarray,
    blue: np.ndarray,
    weight: np.float32,
    grey: np.float32,
    offset: np.float32,
) -> None:
    """Set each channel to weight * itself + grey * its grey level + offset, clamped to [0, 1]."""
    for i in range(len(red)):
        r, g, b = red[i], green[i], blue[i]
        base = grey * (_RED_WEIGHT * r + _GREEN_WEIGHT * g + _BLUE_WEIGHT * b) + offset
        red[i], green[i] = _clamp(weight * r + base), _clamp(weight * g + base)
        blue[i] = _clamp(weight * b + base)


@_compiled
def _channel_offset(sector: np.float32) -> np.float32:
    """Return how far a channel lies below the maximum at this hue, as a share of the chroma.

    `sector` is the hue in sixths of the colour circle, plus a constant for the channel. The chroma
    is a pixel's greatest channel minus its least.
    """
    sector -= _SIX * np.floor(sector / _SIX)
    return _clamp(min(sector, _f32(4) - sector))


@_compiled
def _shift_hue(red: np.ndarray, green: np.ndarray, blue: np.ndarray, turn: np.float32) -> None:
    """Rotate the hue in place by `turn`, a fraction of the colour circle's six sectors."""
    for i in range(len(red)):
        r, g, b = red[i], green[i], blue[i]
        brightest = max(r, max(g, b))
        chroma = brightest - min(r, min(g, b))
        difference = g - b if brightest == r else (b - r if brightest == g else r - g)
        start = _ZERO if brightest == r else (_f32(2) if brightest == g else _f32(4))
        sector = start + difference / max(chroma, _f32(1e-12)) + _SIX * turn
        red[i] = brightest - chroma * _channel_offset(sector + _f32(5))
        green[i] = brightest - chroma * _channel_offset(sector + _f32(3))
        blue[i] = brightest - chroma * _channel_offset(sector + _ONE)
