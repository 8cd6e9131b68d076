"""Data sets that are made from handwritten digits: MNIST's, and scikit-learn's for the demo."""

import colorsys
import gzip
import math
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmark.common.errors import UserError
from benchmark.data.cards import DatasetCard
from benchmark.data.dataset import Dataset, from_card

FILE_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# Colored MNIST flips this fraction of its labels.
_LABEL_NOISE = 0.25
MAX_BYTES = 2**30  # of one unpacked IDX file
# An IDX file of unsigned bytes begins with this.
_IDX_MAGIC = b"\0\0\x08"


def read_digits(files: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]:
    """Return MNIST's images and digits from the files that FILE_NAMES lists, in that order."""
    images = [read_idx(path) for path in files[::2]]
    digits = [read_idx(p) for p in files[1::2]]
    for index, (pixels, labels) in enumerate(zip(images, digits, strict=True)):
        if labels.ndim != 1 or pixels.shape != (len(labels), 28, 28) or (labels > 9).any():
            raise UserError(
                f"{files[2 * index]} and {files[2 * index + 1]} do not hold 28 × 28 images and a "
                "digit for each. Replace them with fresh copies."
            )
    return np.concatenate(images), np.concatenate(digits)


def colored_mnist(card: DatasetCard, images: np.ndarray, digits: np.ndarray) -> Dataset:
    """Build Colored MNIST (Arjovsky et al. 2019).

    The label is whether the digit is under 5, with noise. The colour agrees with the label, except
    in the fraction of images that the domain's `parameter` gives.
    """
    # RandomState's stream is frozen, so the set is the same under every NumPy.
    random = np.random.RandomState(0)
    order = random.permutation(len(digits))
    domain_samples = []
    for index, domain in enumerate(card.domains):
        rows = order[index :: len(card.domains)]
        labels = (digits[rows] < 5) ^ (random.random_sample(len(rows)) < _LABEL_NOISE)
        colours = labels ^ (random.random_sample(len(rows)) < domain.parameter)
        pixels = np.zeros((*images[rows].shape, 2), np.uint8)
        pixels[np.arange(len(rows)), :, :, colours.astype(int)] = images[rows]
        domain_samples.append((pixels, labels))
    return from_card(card, domain_samples)


def rotated_mnist(card: DatasetCard, images: np.ndarray, digits: np.ndarray) -> Dataset:
    """Build Rotated MNIST, in which each domain's `parameter` is its angle in degrees."""
    order = np.random.RandomState(0).permutation(len(digits))
    domain_samples = []
    for index, domain in enumerate(card.domains):
        rows = order[index :: len(card.domains)]
        domain_samples.append((rotate(images[rows], domain.parameter)[..., None], digits[rows]))
    return from_card(card, domain_samples)


def rotate(images: np.ndarray, degrees: float) -> np.ndarray:
    """Rotate square images anticlockwise, bilinearly and in integers, so all machines agree."""
    size = images.shape[1]
    fixed_point_one = 2**16
    centre = (size - 1) / 2
    angle = math.radians(degrees)
    down, across = np.mgrid[:size, :size].reshape(2, -1) - centre
    y = centre + across * math.sin(angle) + down * math.cos(angle)
    x = centre + across * math.cos(angle) - down * math.sin(angle)
    # [pixel, image], so that a gather copies whole rows.
    pixels = np.ascontiguousarray(images.reshape(len(images), size * size).T)
    total = np.full(pixels.shape, fixed_point_one // 2, np.int32)
    for row in (np.floor(y), np.floor(y) + 1):
        for column in (np.floor(x), np.floor(x) + 1):
            inside = (row >= 0) & (row < size) & (column >= 0) & (column < size)
            weights = np.rint(fixed_point_one * inside * (1 - abs(y - row)) * (1 - abs(x - column)))
            neighbours = (inside * (row * size + column)).astype(int)
            total += pixels[neighbours] * weights.astype(np.int32)[:, None]
    return (total // fixed_point_one).astype(np.uint8).T.reshape(images.shape)


def read_idx(path: Path) -> np.ndarray:
    """Read an array of bytes from a file in MNIST's IDX format, gzipped or not."""
    # Detect gzip by content, since browsers unpack a file and keep its name.
    with path.open("rb") as file:
        opener = gzip.open if file.read(2) == b"\x1f\x8b" else open
    try:
        with opener(path, "rb") as file:
            magic, n_dimensions = struct.unpack("3sB", file.read(4))
            if magic != _IDX_MAGIC:
                raise ValueError("it does not begin like one")
            shape = struct.unpack(f">{n_dimensions}I", file.read(4 * n_dimensions))
            if (size := math.prod(shape)) > MAX_BYTES:
                raise ValueError(f"it claims {size:,} bytes, and the limit is {MAX_BYTES:,}")
            content = file.read(size + 1)
            if len(content) != size:
                raise ValueError("its length is not what its header says")
            return np.frombuffer(content, np.uint8).reshape(shape)
    except (struct.error, EOFError, zlib.error, gzip.BadGzipFile):
        reason = "it is cut off or damaged"
    except ValueError as error:
        reason = str(error)
    raise UserError(f"{path} is not a usable IDX file: {reason}. Replace it with a fresh copy.")


def coloured_digits(card: DatasetCard) -> Dataset:
    """Build the demo: scikit-learn's digits, split into domains and given a spurious colour.

    A domain's `parameter` is the chance that an image gets its class's colour, not a random one.
    """
    from sklearn.datasets import load_digits

    digits = load_digits()
    random = np.random.RandomState(0)
    palette = np.array([colorsys.hsv_to_rgb(hue / 10, 1, 1) for hue in range(10)])
    order = random.permutation(len(digits.target))
    domain_samples = []
    for index, domain in enumerate(card.domains):
        rows = order[index :: len(card.domains)]
        labels = digits.target[rows]
        has_class_colour = random.random_sample(len(rows)) < domain.parameter
        colours = palette[np.where(has_class_colour, labels, random.randint(10, size=len(rows)))]
        pixels = digits.images[rows, :, :, None] / 16 * colours[:, None, None, :]
        domain_samples.append((np.round(255 * pixels).astype(np.uint8), labels))
    return from_card(card, domain_samples)
