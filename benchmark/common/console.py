"""Results go to standard output or a file; progress and warnings to standard error."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmark.common.errors import UserError
from benchmark.common.files import atomic_write

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# Text that a spreadsheet would run as a formula.
# A signed quantity, such as the domain -90%, is harmless.
FORMULA = re.compile(r"(?![-+]\.?\d[\w.%°]*\Z)\s*[-+=@]")


def say(message: str) -> None:
    """Print a progress message to standard error."""
    print(message, file=sys.stderr)


def warn(message: str) -> None:
    say(f"Warning: {message}")


def one_line(text: str) -> str:
    """Replace control characters with spaces.

    Names come from file systems, which allow line breaks and terminal codes in them.
    """
    return _CONTROL_CHARACTERS.sub(" ", text)


def format_duration(seconds: float) -> str:
    """Format a duration roughly, as in "about 5 minutes"."""
    # Each unit has its length in seconds, and the count from which it is used.
    for unit, length, min_count in (("days", 86400, 1.5), ("hours", 3600, 3), ("minutes", 60, 1.5)):
        if seconds >= min_count * length:
            return f"about {seconds / length:,.0f} {unit}"
    return f"about {max(round(seconds / 5), 1) * 5} seconds"


def progress_bar(
    total: int | None, description: str, unit: str, initial: int = 0, is_shown: bool = True
) -> Any:
    """Return a tqdm bar that redraws seldom outside a terminal, so that logs stay readable.

    `unit` names what is counted. "B" is bytes, which are shown as kB, MB and so on.
    """
    from tqdm import tqdm

    return tqdm(
        total=total,
        disable=not is_shown,
        initial=initial,
        desc=description,
        unit=unit,
        unit_scale=unit == "B",
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 20,
        miniters=0,
        # A smoothed rate leaves out the time before each redraw that had nothing new.
        smoothing=0,
    )


def format_text_table(
    header: Sequence[str], groups: Iterable[Sequence[Sequence[str]]], alignments: str
) -> str:
    """Format a plain-text table, with a horizontal line above each group of rows.

    `alignments` has an l or an r for the alignment of each column.
    """
    from tabulate import tabulate

    groups = list(groups)
    rows = [[one_line(cell) for cell in row] for group in [[header], *groups] for row in group]
    column_alignments = [{"l": "left", "r": "right"}[letter] for letter in alignments]
    # Without a header, tabulate draws a line above and below, and pads no column.
    horizontal_line, *lines, _ = tabulate(
        rows, disable_numparse=True, colalign=column_alignments
    ).split("\n")
    start = 1
    for group in groups:
        lines.insert(start, horizontal_line)
        start += 1 + len(group)
    return "\n".join(lines)


def write_stdout(text: str | bytes) -> None:
    """Write all of the text to standard output, and ignore a closed pipe."""
    if isinstance(text, str):
        text = text.encode(sys.stdout.encoding or "utf-8", "backslashreplace")
    try:
        sys.stdout.flush()
        remaining = memoryview(text)
        while remaining:  # An unbuffered stream may silently write only a part.
            remaining = remaining[sys.stdout.buffer.write(remaining) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python flushes again at exit, and would complain of the same stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as `head` that has seen enough is no failure.
        if not isinstance(error, BrokenPipeError):
            raise


def check_may_overwrite(path: Path, signature: bytes) -> None:
    """Refuse to overwrite a file, unless it is empty or its start matches `signature`.

    `signature` is a regular expression that marks shiftbed's own output. It may match anywhere in
    the first 4 KiB.
    """
    if path.is_file() and not _is_stream(path):
        with path.open("rb") as file:
            if (first_bytes := file.read(4096)) and not re.search(signature, first_bytes):
                raise UserError(
                    f"{path} exists, and was not written by shiftbed. Name another file, or remove "
                    "it."
                )


def write_file(path: Path, text: str) -> None:
    """Write text as UTF-8 in any locale. If the write fails, an earlier file is unchanged."""
    content = text.encode("utf-8", "backslashreplace")
    real_path = Path(os.path.realpath(path))
    try:
        if path.exists() and not _is_replaceable(path, real_path):
            path.write_bytes(content)
            return
        with atomic_write(real_path) as temporary:
            temporary.write_bytes(content)
            if real_path.exists():
                shutil.copymode(real_path, temporary)
    except OSError as error:
        raise write_error(path, error) from None


def _is_replaceable(path: Path, real_path: Path) -> bool:
    """Return whether the path is a writable, regular file in a writable folder.

    A pipe or a name for a stream, such as /dev/stdout, is not.
    """
    is_writable = os.access(real_path, os.W_OK) and os.access(real_path.parent, os.W_OK)
    return real_path.is_file() and is_writable and not _is_stream(path)


def _is_stream(path: Path) -> bool:
    """Return whether the path may name an open stream, such as /dev/stdout, and not a file."""
    return str(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))


def write_error(path: Path, error: OSError) -> UserError:
    """Return the UserError that explains a failed write."""
    is_blocked_by_file = isinstance(error, FileExistsError)
    cause = f"{error.filename} is not a folder" if is_blocked_by_file else error.strerror or error
    return UserError(f"Can't write {path}: {cause}. Choose another place.")
