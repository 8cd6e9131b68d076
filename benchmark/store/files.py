"""Atomic, versioned files, and the hashes that name them."""

import hashlib
import json
import os
import re
import unicodedata
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

FORMAT_VERSION = 1
PARTIAL_SUFFIX = ".partial"


class StoreError(ValueError):
    """A stored file can't be used. The message names the file and the remedy."""


class DamagedFileError(StoreError):
    """A stored file is cut off or garbled."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is cut off or damaged. Run the sweep again to remake it, or restore a copy."
        )


def digest(value: Any, length: int = 16) -> str:
    """A hash of JSON-like data that is the same on every machine."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def file_digest(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def slug(text: str) -> str:
    """A short form of `text` that is safe as a file name and in a shell."""
    letters = unicodedata.normalize("NFKD", text)
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"[^A-Za-z0-9_.+]+", "_", plain).strip("_.")[:40] or "x"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield partial
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def check_version(path: Path, version: Any) -> None:
    if not str(version).isdigit():
        raise StoreError(f"{path} was not written by shiftbed: it has no format version.")
    if int(version) > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format version {version}, and this shiftbed reads up to "
            f"{FORMAT_VERSION}. Upgrade shiftbed to open it."
        )


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_bytes(path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1).encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        raise DamagedFileError(path) from None
    if not isinstance(content, dict):
        raise DamagedFileError(path)
    check_version(path, content.pop("format_version", None))
    return content


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # safetensors writes an array's memory as it lies, so it must lie in C order.
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, safetensors.numpy.save(packed, {"format_version": str(FORMAT_VERSION)}))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            check_version(path, (file.metadata() or {}).get("format_version"))
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError:
        raise DamagedFileError(path) from None
