"""Both augmentation paths against torchvision, for given parameters and in distribution."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import functional

from benchmark.inputs.augment import on_cpu, on_device
from benchmark.inputs.augment.draws import draw_parameters

SIZE, COUNT = 24, 200
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CHANGES = (
    functional.adjust_brightness,
    functional.adjust_contrast,
    functional.adjust_saturation,
    functional.adjust_hue,
)


@pytest.fixture(scope="module")
def case():
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (COUNT, SIZE, SIZE, 3), dtype=np.uint8)
    pixels[0], pixels[1], pixels[2:20] = 0, 255, pixels[2:20, :, :, :1]
    draws = draw_parameters(random, random.integers(50, 200, (COUNT, 2)), SIZE)
    expected = []
    for index, image in enumerate(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255):
        image = functional.resized_crop(image, *draws.boxes[index].tolist(), [SIZE, SIZE])
        if draws.flips[index]:
            image = functional.hflip(image)
        for change in draws.orders[index]:
            image = CHANGES[change](image, float(draws.amounts[index, change]))
        expected.append(functional.rgb_to_grayscale(image, 3) if draws.greys[index] else image)
    return pixels, draws, torch.stack(expected)


def test_the_compiled_path_matches_torchvision(case):
    pixels, draws, expected = case
    rows = np.arange(COUNT)[::-1].copy()
    images = torch.from_numpy(on_cpu.augment(pixels[::-1].copy(), rows, draws, MEAN, STD))
    expected = functional.normalize(expected, MEAN, STD)
    torch.testing.assert_close(images.permute(0, 3, 1, 2), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_tensor_path_matches_torchvision(case, device):
    pixels, draws, expected = case
    images = on_device.augment(torch.from_numpy(pixels).to(device), draws)
    torch.testing.assert_close(images.cpu().permute(0, 3, 1, 2), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("original", [(227, 227), (300, 480), (900, 200)])
def test_crops_are_distributed_like_torchvisions_on_the_original(original):
    torch.manual_seed(0)
    image = torch.empty(3, *original)
    theirs = [
        transforms.RandomResizedCrop.get_params(image, [0.7, 1.0], [3 / 4, 4 / 3])
        for _ in range(1500)
    ]
    theirs = np.array(theirs) / np.tile(original, 2)
    ours = draw_parameters(np.random.default_rng(0), np.tile(original, (1500, 1)), 224).boxes / 224
    quantiles = [0.05, 0.25, 0.5, 0.75, 0.95]
    np.testing.assert_allclose(
        np.quantile(ours, quantiles, axis=0), np.quantile(theirs, quantiles, axis=0), atol=0.015
    )


def test_colours_are_drawn_for_each_image_like_torchvisions():
    torch.manual_seed(0)
    jitter = transforms.ColorJitter(0.3, 0.3, 0.3, 0.3)
    ranges = (jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue)
    theirs = np.array([jitter.get_params(*ranges)[1:] for _ in range(2000)])
    ours = draw_parameters(np.random.default_rng(0), np.full((4000, 2), 224), 224)
    assert ks_2samp(ours.amounts, theirs).pvalue.min() > 0.001
    assert len(np.unique(ours.orders, axis=0)) == 24
    assert (ours.flips.mean(), ours.greys.mean()) == pytest.approx((0.5, 0.1), abs=0.025)
