"""Decoding and augmenting on one core."""

from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from benchmark.backbones.backbone import IMAGENET_MEAN, IMAGENET_STD
from benchmark.data.cache import cache_images
from benchmark.data.dataset import Sample, from_samples
from benchmark.inputs.augment import on_cpu
from benchmark.inputs.augment.draws import draw_parameters
from tests.bench.ceilings import MEMORY
from tests.bench.harness import Row, apart, keep_to_one_core, timed

_BATCH, _IMAGES = 96, 480
# One `paper` run draws 480,096 times, and PACS has 9,991 images.
_USES = 48
_PEERS_USES = 4
_AUGMENT = transforms.Compose(
    [
        transforms.RandomResizedCrop(224, scale=(0.7, 1.0)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
        transforms.RandomGrayscale(),
        transforms.ToTensor(),
        transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD),
    ]
)


def _on_one_core(place):
    keep_to_one_core()
    torch.set_num_threads(1)
    pacs = place.pacs()
    rows = np.linspace(0, len(pacs) - 1, _IMAGES).astype(int)
    samples = [Sample("all", "any", f"{row:05}", pacs.paths[row]) for row in rows]
    return from_samples("some", samples, place.scratch)


def _moments(images):
    """Of [image, channel, height, width]: each channel's mean and spread, on average."""
    return torch.cat([images.mean((0, 2, 3)), images.std((2, 3)).mean(0)]).numpy()


def ours(place, uses):
    dataset, random = _on_one_core(place), np.random.default_rng(0)

    def batches(cache, uses):
        for rows in np.tile(np.arange(_IMAGES), uses).reshape(-1, _BATCH):
            draws = draw_parameters(random, cache.original_sizes[rows], 224)
            images = on_cpu.augment(cache.pixels, rows, draws, IMAGENET_MEAN, IMAGENET_STD)
            yield torch.from_numpy(images).permute(0, 3, 1, 2)

    def run():
        return sum(map(len, batches(cache_images(dataset, 224, place.scratch / f"{uses}"), uses)))

    warm = batches(cache_images(dataset, 224, place.scratch / "warm"), _PEERS_USES)
    answer = np.mean([_moments(batch) for batch in warm], axis=0)
    return timed(run)[0], answer


def pil(place):
    """The time of one use of each image."""
    paths = _on_one_core(place).paths

    def load(rows):
        return torch.stack([_AUGMENT(Image.open(paths[row]).convert("RGB")) for row in rows])

    torch.manual_seed(0)
    seconds, moments = 0, []
    for rows in np.tile(np.arange(_IMAGES), _PEERS_USES).reshape(-1, _BATCH):
        taken, batch = timed(load, rows)
        seconds += taken / _PEERS_USES
        moments.append(_moments(batch))
    return seconds, np.mean(moments, axis=0)


def rows(place):
    once = apart(pil, place)
    for uses in (_USES, 1):
        mine, peer = apart(ours, place, uses), replace(once, seconds=once.seconds * uses)
        work = f"Decode {_IMAGES} images, augment each {f'{uses} times' if uses > 1 else 'once'}"
        difference = np.abs(mine.answer - peer.answer).max()
        moved = uses * _IMAGES * 224 * 224 * 3 * (1 + 4)  # A byte in, and a float out.
        yield Row(work, "PIL", mine, peer, difference, 0.05, moved, MEMORY)
