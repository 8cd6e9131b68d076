"""JSON and arrays in files that carry a format version, and locks on shared files."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from filelock import FileLock, Timeout

from benchmark.common.console import say
from benchmark.common.errors import UserError
from benchmark.common.files import digest, write_bytes

FORMAT_VERSION = 4
_FIRST_VERSION_WITH_CHECKSUMS = 3


class DamagedFileError(UserError):
    """A stored file is cut off or garbled."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is cut off or damaged. Run the sweep again to remake it, or restore a copy."
        )


class ChangedFileError(DamagedFileError):
    """A stored file can be read, but its checksum shows that it has changed."""

    def __init__(self, path: Path) -> None:
        remedy = "delete its run's folder and run the sweep again"
        UserError.__init__(
            self, f"{path} has changed since it was written. Restore a copy, or {remedy}."
        )


def _verify_checksum(
    path: Path, version: Any, stored_checksum: Any, checksum: Callable[[], str]
) -> None:
    """Check a file's format version, and its checksum if that version has one."""
    check_version(path, version)
    if int(version) >= _FIRST_VERSION_WITH_CHECKSUMS and stored_checksum != checksum():
        raise ChangedFileError(path)


def _checksum_of_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    """Return a checksum of the arrays' names, types, shapes and contents."""
    return digest({name: [x.dtype.name, x.shape, zlib.crc32(x.data)] for name, x in arrays.items()})


def check_version(path: Path, version: Any) -> None:
    if not str(version).isdigit():
        raise UserError(f"{path} was not written by shiftbed: it has no format version.")
    if int(version) > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this shiftbed reads up to {FORMAT_VERSION}. "
            "Upgrade shiftbed to open it."
        )


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    # `digest` is a short hash. It is taken of the content as a reader will get it back.
    checksum = digest(json.loads(json.dumps(content)))
    versioned = {"format_version": FORMAT_VERSION, "checksum": checksum, **content}
    write_bytes(path, json.dumps(versioned, indent=1).encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        raise DamagedFileError(path) from None
    if not isinstance(content, dict):
        raise DamagedFileError(path)
    version = content.pop("format_version", None)
    stored_checksum = content.pop("checksum", None)
    _verify_checksum(path, version, stored_checksum, lambda: digest(content))
    return content


def is_readable(path: Path) -> bool:
    """Return whether a JSON file is intact, or an array file's header fits its length."""
    try:
        if path.suffix == ".json":
            read_json(path)
        else:
            with safetensors.safe_open(path, framework="numpy"):
                pass
    except (FileNotFoundError, DamagedFileError, safetensors.SafetensorError):
        return False
    return True


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # safetensors writes an array's memory as it lies, so it must lie in C order.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    # The version and checksum share one entry, as safetensors would write two in any order.
    metadata = {"format_version": f"{FORMAT_VERSION}:{_checksum_of_arrays(contiguous)}"}
    write_bytes(path, safetensors.numpy.save(contiguous, metadata))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            version, _, stored_checksum = (
                (file.metadata() or {}).get("format_version", "").partition(":")
            )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError:
        raise DamagedFileError(path) from None
    _verify_checksum(path, version, stored_checksum, lambda: _checksum_of_arrays(arrays))
    return arrays


def is_locked(lock: Path) -> bool:
    """Return whether some process holds this lock."""
    if not lock.exists():
        return False
    try:
        with FileLock(lock).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # A read-only copy.
        return False


@contextmanager
def lock_while_creating(path: Path, lock_path: Path | None = None) -> Iterator[None]:
    """Hold a lock, so that one process makes a shared file or folder while the others wait."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path or f"{path}.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        say(f"Waiting for another process to fill {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
