"""Hash image files and check that they decode. Results are cached until a file changes."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmark.common.console import progress_bar
from benchmark.common.files import digest, file_digest
from benchmark.common.machine import usable_cores
from benchmark.data.images import (
    DECODING_VERSION,
    MAX_FILE_BYTES,
    UnreadableImageError,
    inspect_image,
    read_image,
)
from benchmark.data.ranges import ValueRange
from benchmark.store.files import DamagedFileError, lock_while_creating, read_json, write_json

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_IMAGES_PER_CHUNK = 256


def map_with_progress(
    work: Callable[[_Item], _Result], items: Sequence[_Item], description: str
) -> Iterator[_Result]:
    """Yield `work(item)` in order, using all cores and holding few results at a time."""
    with (
        ThreadPoolExecutor(usable_cores()) as pool,
        progress_bar(len(items), description, "image") as progress,
    ):
        for start in range(0, len(items), _IMAGES_PER_CHUNK):
            chunk = items[start : start + _IMAGES_PER_CHUNK]
            yield from pool.map(work, chunk)
            progress.update(len(chunk))


def _hash_file_stats(paths: Sequence[str]) -> str:
    """Return a hash of the files' paths, sizes and times, which changes if a file does."""

    def stamp(path: str) -> tuple[str | int, ...]:
        try:
            stat = os.stat(path)
        except (OSError, UnicodeError):
            return (path,)
        return path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    return digest([stamp(path) for path in paths], 32)


class FileFacts(NamedTuple):
    """An image file's hash, its defect if it has one, and its range of values."""

    digest: str  # empty if the file can't be read
    defect: str  # `images.CUT_OFF` if truncated, `images.MORE_FRAMES` if it has several, or ""
    value_range: ValueRange | None  # of the pixels, for an image of more than 8 bits


def is_within_size_limit(path: str) -> bool:
    """Return whether the path is a file within the size limit."""
    return os.path.isfile(path) and os.path.getsize(path) <= MAX_FILE_BYTES


def _inspect_file(path: str) -> FileFacts:
    with suppress(OSError):
        if is_within_size_limit(path):
            return FileFacts(file_digest(path), *inspect_image(path))
    return FileFacts("", "", None)  # Decoding names the file, together with all others that fail.


def survey_files(paths: Sequence[str], cache_dir: Path) -> list[FileFacts]:
    """Return each file's `FileFacts`, from the cache if no file has changed."""
    # DECODING_VERSION rises when the decoding of images changes, so that old results lapse.
    cache_file = cache_dir / "digests" / f"{_hash_file_stats(paths)}-v{DECODING_VERSION}.json"
    with suppress(FileNotFoundError, DamagedFileError):
        cached = read_json(cache_file)["files"]
        return [
            FileFacts(file_hash, defect, value_range and ValueRange(*value_range))
            for file_hash, defect, value_range in cached
        ]
    files = []
    with progress_bar(len(paths), "Hashing", "image") as progress:
        for path in paths:
            files.append(_inspect_file(path))
            progress.update()
    write_json(cache_file, {"files": files})
    return files


def find_unreadable(paths: Sequence[str], cache_dir: Path) -> dict[str, str]:
    """Return each file that does not decode, with the reason."""
    paths = sorted(paths)
    cache_file = cache_dir / "unreadable" / f"{_hash_file_stats(paths)}-v{DECODING_VERSION}.json"
    with suppress(FileNotFoundError, DamagedFileError):
        return read_json(cache_file)["reasons"]
    with lock_while_creating(cache_file):
        with suppress(FileNotFoundError, DamagedFileError):
            return read_json(cache_file)["reasons"]
        errors = list(map_with_progress(_why_unreadable, paths, "Checking"))
        reasons = {path: error for path, error in zip(paths, errors, strict=True) if error}
        write_json(cache_file, {"reasons": reasons})
    return reasons


def _why_unreadable(path: str) -> str:
    """Return why an image can't be decoded, or "" if it can."""
    try:
        read_image(path)
    except UnreadableImageError as error:
        return str(error)
    return ""
