"""Paths as users type them, atomic writes, and the hashes that name files."""

import hashlib
import json
import os
import re
import stat
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

# This ends the name of a file that is still being written.
PARTIAL_SUFFIX = ".partial"
# `is_private` looks at no more than this many files in a folder.
_MAX_FILES_CHECKED = 1000


def user_path(text: str) -> Path:
    """Return the path with `~` expanded.

    A shell leaves `~` alone inside quotes, and zsh also does after `=`.
    """
    return Path(os.path.expanduser(text))


def nearest_existing(path: Path) -> Path:
    """Return the path if it exists, or else its nearest ancestor that does."""
    return next(folder for folder in (path, *path.absolute().parents) if folder.exists())


def digest(value: Any, length: int = 16) -> str:
    """Return a hash of JSON-like data that is the same on every machine."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def file_digest(path: Path | str) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def slug(text: str) -> str:
    """Return a short form of `text` that is safe as a file name and in a shell."""
    letters = unicodedata.normalize("NFKD", text)
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"[^A-Za-z0-9_.+]+", "_", plain).strip("_.")[:40] or "x"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Write a file atomically."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


def is_private(path: Path) -> bool:
    """Return whether the mode of the path, a parent folder or a file in it keeps others out."""
    with suppress(OSError):
        real = path.resolve(strict=True)
        inside = (
            Path(x, name) for x, _, names in os.walk(real) for name in names if name[0] != "."
        )
        files = (x for x in (real, *islice(inside, _MAX_FILES_CHECKED)) if x.exists())
        is_reachable = all(folder.stat().st_mode & stat.S_IXOTH for folder in real.parents)
        return not (is_reachable and all(file.stat().st_mode & stat.S_IROTH for file in files))
    return False


@contextmanager
def inherit_privacy(*sources: Path) -> Iterator[None]:
    """Make new files readable only by their owner, if any of the sources is private.

    This applies inside the block, and to child processes that start there.
    """
    previous_umask = os.umask(0o077)
    os.umask(previous_umask | 0o077 if any(map(is_private, sources)) else previous_umask)
    try:
        yield
    finally:
        os.umask(previous_umask)
