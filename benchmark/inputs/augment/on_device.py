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
    """Augment uint8 [image, height, width, 3], and return float32 between 0 and 1."""

    def column(values: np.ndarray) -> Tensor:
        return to_device(values.astype(np.float32), pixels.device).view(-1, 1, 1, 1)

    images = _crop(pixels, draws)
    for changes in draws.orders.T:
        amount = draws.amounts[np.arange(len(changes)), changes]
        weight = np.where(np.isin(changes, (BRIGHTNESS, CONTRAST, SATURATION)), amount, 1)
        grey = _grey(images)
        base = column((changes == SATURATION) * (1 - weight)) * grey
        base += column((changes == CONTRAST) * (1 - weight)) * grey.mean((1, 2), keepdim=True)
        images = torch.addcmul(base, images, column(weight)).clamp_(0, 1)
        if len(turning := np.flatnonzero(changes == HUE)):
            rows = to_device(turning, pixels.device)
            images[rows] = _shift_hue(images[rows], column(amount[turning]))
    return images.lerp_(_grey(images), column(draws.greys))


def _crop(pixels: Tensor, draws: AugmentationParameters) -> Tensor:
    size = pixels.shape[1]
    corner, extent = draws.boxes[:, :2, None], draws.boxes[:, 2:, None]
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
    red, green, blue = images.split(1, dim=-1)
    top = images.amax(-1, keepdim=True)
    chroma = top - images.amin(-1, keepdim=True)
    divisor = chroma.clamp_min(1e-12)
    sector = torch.where(
        top == red,
        (green - blue) / divisor,
        torch.where(top == green, (blue - red) / divisor + 2, (red - green) / divisor + 4),
    )
    sectors = (sector + 6 * turn + torch.arange(5, 0, -2, device=images.device)) % 6
    return top - chroma * torch.minimum(sectors, 4 - sectors).clamp(0, 1)
