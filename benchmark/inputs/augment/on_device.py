"""Augmentation as tensor operations on a whole batch, none of which waits for the device."""

import numpy as np
import torch
from torch import Tensor

from benchmark.devices import to_device
from benchmark.inputs.augment.draws import (
    BRIGHTNESS,
    CONTRAST,
    GREY_WEIGHTS,
    HUE,
    SATURATION,
    AugmentationParameters,
)


def augment(pixels: Tensor, draws: AugmentationParameters) -> Tensor:
    """Augment uint8 [image, height, width, 3], and return float32 between 0 and 1.

    `draws` has each image's random choices. Its `orders` gives the order of the four changes of
    colour, as codes such as HUE, and its `amounts` the strength of each. Its `greys` says which
    images turn grey.
    """

    def per_image(values: np.ndarray) -> Tensor:
        """Return one value for each image, on the device, shaped to broadcast over its pixels."""
        return to_device(values.astype(np.float32), pixels.device).view(-1, 1, 1, 1)

    images = _crop(pixels, draws)
    for changes in draws.orders.T:  # Each pass applies one change to each image.
        amount = draws.amounts[np.arange(len(changes)), changes]
        # These three changes blend the image with black, its mean grey, or its own grey.
        factor = np.where(np.isin(changes, (BRIGHTNESS, CONTRAST, SATURATION)), amount, 1)
        grey = _grey(images)
        base = per_image((changes == SATURATION) * (1 - factor)) * grey
        base += per_image((changes == CONTRAST) * (1 - factor)) * grey.mean((1, 2), keepdim=True)
        images = torch.addcmul(base, images, per_image(factor)).clamp_(0, 1)
        if len(hue_rows := np.flatnonzero(changes == HUE)):
            rows = to_device(hue_rows, pixels.device)
            images[rows] = _shift_hue(images[rows], per_image(amount[hue_rows]))
    return images.lerp_(_grey(images), per_image(draws.greys))


def _crop(pixels: Tensor, draws: AugmentationParameters) -> Tensor:
    """Enlarge each image's box (top, left, height, width), and mirror those in `flips`."""
    size = pixels.shape[1]
    corner = draws.boxes[:, :2, None]
    extent = draws.boxes[:, 2:, None]
    positions = corner + np.clip((np.arange(size) + 0.5) * extent / size - 0.5, 0, extent - 1)
    positions[draws.flips, 1] = positions[draws.flips, 1, ::-1]
    ys, xs = to_device(((2 * positions + 1) / size - 1).astype(np.float32), pixels.device).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(xs[:, None, :], ys[:, :, None]), dim=-1)
    planes = pixels.permute(0, 3, 1, 2) / 255
    return torch.nn.functional.grid_sample(planes, grid, align_corners=False).permute(0, 2, 3, 1)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=-1)
    return GREY_WEIGHTS[0] * red + GREY_WEIGHTS[1] * green + GREY_WEIGHTS[2] * blue


def _shift_hue(images: Tensor, turn: Tensor) -> Tensor:
    """Rotate the hue by `turn`, a fraction of the colour circle's six sectors."""
    red, green, blue = images.split(1, dim=-1)
    brightest = images.amax(-1, keepdim=True)
    chroma = brightest - images.amin(-1, keepdim=True)
    divisor = chroma.clamp_min(1e-12)
    hue_in_sectors = torch.where(
        brightest == red,
        (green - blue) / divisor,
        torch.where(brightest == green, (blue - red) / divisor + 2, (red - green) / divisor + 4),
    )
    # This converts HSV to RGB. The offsets 5, 3 and 1 are for red, green and blue.
    channel_phases = (hue_in_sectors + 6 * turn + torch.arange(5, 0, -2, device=images.device)) % 6
    return brightest - chroma * torch.minimum(channel_phases, 4 - channel_phases).clamp(0, 1)
