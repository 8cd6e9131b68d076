"""Images decoded once into a memory-mapped uint8 array that every run shares."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock, Timeout
from PIL import Image

from benchmark.data.dataset import Dataset
from benchmark.data.images import UnreadableImageError, read_image
from benchmark.errors import UserError
from benchmark.machine import usable_cores
from benchmark.progress import progress_bar
from benchmark.store.files import PARTIAL_SUFFIX, atomic

# Raise this when decoding gives other pixels, together with the training version.
DECODING_VERSION = 1
_IMAGES_AT_ONCE = 256


@dataclass(frozen=True)
class ImageCache:
    pixels: np.ndarray  # uint8 [sample, size, size, 3]
    original_sizes: np.ndarray  # [sample, (height, width)]


def open_array(path: Path) -> np.ndarray | None:
    """Map a cached array; None if it is missing or cut off."""
    try:
        # Copy-on-write, because torch refuses to wrap read-only memory quietly.
        return np.asarray(np.load(path, mmap_mode="c"))
    except (OSError, ValueError, EOFError):
        return None


def cached_array(path: Path, fill: Callable[[BinaryIO], None]) -> np.ndarray:
    """Map the array at `path`. If it isn't there, one process fills it while the others wait."""
    if (array := open_array(path)) is not None:
        return array
    with _filling(path):
        if open_array(path) is None:
            for leftover in path.parent.glob(f".{path.name}.*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            with atomic(path) as temporary, temporary.open("wb") as file:
                fill(file)
    return np.asarray(np.load(path, mmap_mode="c"))


@contextmanager
def _filling(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{path}.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another process to fill {path}", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def write_header(file: BinaryIO, dtype: type, shape: Sequence[int]) -> None:
    """Begin a .npy file whose rows follow one by one, so that a full disk is a plain error."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": tuple(shape)}
    np.lib.format.write_array_header_1_0(file, header)


def resized(dataset: Dataset, size: int, row: int) -> tuple[np.ndarray, tuple[int, int]]:
    """One sample as the evaluation sees it, and its height and width before that."""
    if dataset.pixels is None:
        image = read_image(dataset.paths[row])
    else:
        pixels = dataset.pixels[row]
        if pixels.shape[2] == 2:
            pixels = np.dstack([pixels, np.zeros_like(pixels[..., 0])])
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    square = image.resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(square), (image.height, image.width)


def image_cache_path(dataset: Dataset, size: int, cache_dir: Path) -> Path:
    return cache_dir / "images" / f"{dataset.images_digest}-{size}px-v{DECODING_VERSION}.npy"


def cache_images(dataset: Dataset, size: int, cache_dir: Path) -> ImageCache:
    path = image_cache_path(dataset, size, cache_dir)
    sizes_path = path.with_suffix(".sizes.npy")
    if open_array(sizes_path) is None:
        with _filling(path):
            if open_array(sizes_path) is None:
                path.unlink(missing_ok=True)
    pixels = cached_array(path, partial(_decode_all, dataset, size, sizes_path))
    return ImageCache(pixels, np.load(sizes_path))


def _decode_all(dataset: Dataset, size: int, sizes_path: Path, file: BinaryIO) -> None:
    def attempt(row: int) -> tuple[np.ndarray, tuple[int, int]] | str:
        try:
            return resized(dataset, size, row)
        except UnreadableImageError as error:
            return f"  {dataset.paths[row]}: {error}"

    write_header(file, np.uint8, (len(dataset), size, size, 3))
    sizes, unreadable = [], []
    with (
        ThreadPoolExecutor(usable_cores()) as pool,
        progress_bar(len(dataset), "Decoding", "image") as progress,
    ):
        for start in range(0, len(dataset), _IMAGES_AT_ONCE):
            rows = range(start, min(start + _IMAGES_AT_ONCE, len(dataset)))
            for result in pool.map(attempt, rows):
                if isinstance(result, str):
                    unreadable.append(result)
                else:
                    file.write(result[0].tobytes())
                    sizes.append(result[1])
            progress.update(len(rows))
    if unreadable:
        raise UserError(
            f"{len(unreadable)} image file(s) can't be read:\n" + "\n".join(unreadable) + "\n"
            "Mend or remove them, or set skip_unreadable=true to go on without them."
        )
    with atomic(sizes_path) as temporary, temporary.open("wb") as sizes_file:
        np.save(sizes_file, np.array(sizes, dtype=np.int32))
