"""What the commands share: output that survives any terminal, and errors as one message."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from benchmark.store.files import StoreError
from selection.errors import SelectionError

_USER_ERROR = 2
_INTERRUPTED = 130


def run_command(command: Callable[[], None]) -> int:
    """The exit status."""
    try:
        command()
    except (SelectionError, StoreError) as error:
        say(f"error: {error}")
        return _USER_ERROR
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        say(f"error: {place}{error.strerror or error}.")
        return _USER_ERROR
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def say(message: str) -> None:
    print(message, file=sys.stderr)


def write_stdout(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError as error:
        # Python flushes again at exit, and would complain of the same stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as `head` that has seen enough is no failure.
        if not isinstance(error, BrokenPipeError):
            raise


def write_file(path: Path, text: str) -> None:
    """The same bytes under any locale. Written in place, as `path` may be a link or a device."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode("utf-8", "backslashreplace"))
    except OSError as error:
        raise cannot_write(path, error) from None


def cannot_write(path: Path, error: OSError) -> SelectionError:
    in_the_way = isinstance(error, FileExistsError)
    cause = f"{error.filename} is not a folder" if in_the_way else error.strerror or error
    return SelectionError(f"Can't write {path}: {cause}. Choose another place.")
