"""Paths as users type them, atomic writes, and the hashes that name files."""

import hashlib
import json
import os
import re
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".partial"


def user_path(text: str) -> Path:
    """A path as typed. A shell leaves `~` alone inside quotes, and zsh does after `=`."""
    return Path(os.path.expanduser(text))


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.absolute().parents) if folder.exists())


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
