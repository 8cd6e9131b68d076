"""Transform channels-last images to their tiles' 6 × 6 points and back, one axis at a time."""

from typing import Any

import numpy as np
from numpy import uint64

from benchmark.backbones.winograd_sizes import PATCH, TILE
from benchmark.common.compiling import jit, jit_inline


@jit_inline
def _mix(
    out: np.ndarray,
    to: int,
    length: int,
    w: np.ndarray,
    source: np.ndarray,
    origin: int,
    step: int,
    first: int,
    count: int,
) -> None:
    """Write the weighted sum of six of `count` lines, from `first` on, to `out`.

    Lines outside the range count as zeros.
    """

    def term(k: int) -> tuple[Any, Any]:
        line = min(max(first + k, 0), count - 1)
        return uint64(origin + line * step), w[k] * np.float32(line == first + k)

    terms = (term(0), term(1), term(2), term(3), term(4), term(5))
    for at in range(uint64(length)):
        total = np.float32(0)
        for start, weight in terms:
            total += weight * source[start + at]
        out[uint64(to) + at] = total


@jit
def spread(images: np.ndarray, matrix: np.ndarray, margin: int, points: np.ndarray) -> None:
    """Fill `points` with the transform of each tile of the images by `matrix`."""
    n_images, height, width, depth = images.shape
    source, out, line = images.ravel(), points.ravel(), np.empty(width * depth, np.float32)
    across, plane, size, tile = -(-width // TILE), points[0].size, len(line), 0
    for image in range(n_images):
        for top in range(-margin, height - margin, TILE):
            for i in range(PATCH):
                _mix(line, 0, size, matrix[i], source, image * height * size, size, top, height)
                for j in range(PATCH):
                    weights = matrix[j]
                    for at in range(across):
                        to, left = (
                            (i * PATCH + j) * plane + (tile + at) * depth,
                            at * TILE - margin,
                        )
                        _mix(out, to, depth, weights, line, 0, depth, left, width)
            tile += across


@jit
def gather(points: np.ndarray, matrix: np.ndarray, images: np.ndarray) -> None:
    """Fill `images` with the output tiles that `matrix` computes from `points`."""
    n_images, height, width, depth = images.shape
    size, down, plane = -(-width // TILE) * depth, -(-height // TILE), points[0].size
    source, out, lines = points.ravel(), images.ravel(), np.empty(PATCH * size, np.float32)
    for image in range(n_images):
        for row in range(height):
            origin, weights = (image * down + row // TILE) * size, matrix[row % TILE]
            for j in range(PATCH):
                _mix(
                    lines,
                    j * size,
                    size,
                    weights,
                    source,
                    origin + j * plane,
                    PATCH * plane,
                    0,
                    PATCH,
                )
            for column in range(width):
                to, start = (
                    ((image * height + row) * width + column) * depth,
                    column // TILE * depth,
                )
                _mix(out, to, depth, matrix[column % TILE], lines, start, size, 0, PATCH)
