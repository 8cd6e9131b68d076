"""One process makes a shared file or folder while the others wait."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from benchmark.common.console import say


@contextmanager
def filling(path: Path, lock_path: Path | None = None) -> Iterator[None]:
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
