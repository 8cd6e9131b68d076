"""The demo: scikit-learn's handwritten digits, dealt into domains and given a spurious colour."""

import colorsys

import numpy as np

from benchmark.data.cards import Card
from benchmark.data.dataset import Dataset, from_card


def coloured_digits(card: Card) -> Dataset:
    from sklearn.datasets import load_digits

    digits, random = load_digits(), np.random.RandomState(0)
    palette = np.array([colorsys.hsv_to_rgb(hue / 10, 1, 1) for hue in range(10)])
    order = random.permutation(len(digits.target))
    parts = []
    for index, domain in enumerate(card.domains):
        rows = order[index :: len(card.domains)]
        labels = digits.target[rows]
        names_the_class = random.random_sample(len(rows)) < domain.parameter
        colours = palette[np.where(names_the_class, labels, random.randint(10, size=len(rows)))]
        pixels = digits.images[rows, :, :, None] / 16 * colours[:, None, None, :]
        parts.append((np.round(255 * pixels).astype(np.uint8), labels))
    return from_card(card, parts)
