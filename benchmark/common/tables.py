"""Read a table from a file: Parquet, or delimited text in any usual encoding, gzipped or not.

This module detects the format and the encoding, and chooses the reader: `csv_arrow` for large, tidy
files and `csv_parser` for all other text. Error messages call the file "it", and the caller puts
its name in front.
"""

import gzip
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmark.common.csv_arrow import ColumnFilter, read_with_arrow
from benchmark.common.csv_parser import MAX_HEADER_BYTES, FindMissingColumns, find_header, parse_csv
from benchmark.common.errors import UserError, join_first_few

DAMAGED = "It is cut off or damaged. Save or copy it again."  # an error message
_ENCODING_REMEDY = (
    "save it as UTF-8, or name its encoding, as in encoding=cp1250 or encoding=shift_jis."
)
# Only these are tried. Given every code page, charset_normalizer mistakes the few accents of a
# Western table for Baltic or Czech.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "gb18030"]
# The encoding is detected from this many bytes at the start of a file.
_ENCODING_SAMPLE_BYTES = 2**28


@dataclass(frozen=True)
class FileTable:
    """A table as it was read from a file."""

    cells: pa.Table
    lines: Sequence[int] = ()  # where each row of a text file begins
    guessed_encoding: str = ""  # empty if the file or the settings gave the encoding

    @property
    def warnings(self) -> list[str]:
        warning = (
            f"It is not UTF-8, and is read as {self.guessed_encoding}. If names look wrong, "
            f"{_ENCODING_REMEDY}"
        )
        return [warning] if self.guessed_encoding else []

    def check_classes(self, names: Iterable[str]) -> None:
        """Refuse non-ASCII class names if the encoding was guessed.

        A saved model keeps its class names, and no guess of an encoding is safe.
        """
        if self.guessed_encoding and (
            non_ascii := sorted({name for name in names if not name.isascii()})
        ):
            raise UserError(
                f"It is not UTF-8. As {self.guessed_encoding}, it has the classes "
                f"{join_first_few(non_ascii)}. If that is right, set "
                f"encoding={self.guessed_encoding}; if not, {_ENCODING_REMEDY}"
            )


def read_table(
    path: Path,
    find_missing: FindMissingColumns,
    encoding: str = "",
    keep_empty_rows: bool = False,
    numeric: ColumnFilter = None,
) -> FileTable:
    """Read a Parquet or delimited text file. The content decides which, not the name.

    `find_missing` takes a header's names, and returns the needed columns that it lacks. `numeric`
    takes a column's name, and returns whether it may be read as numbers. `read_delimited` explains
    the rest.
    """
    if not _starts_with(path, b"PAR1"):  # Parquet's signature
        return read_delimited(path, find_missing, False, encoding, keep_empty_rows, numeric)
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            find_missing(file.schema_arrow.names)  # It may refuse them at once.
            return FileTable(file.read())
    except (pa.ArrowException, OSError):
        raise UserError(DAMAGED) from None


def read_delimited(
    path: Path,
    find_missing: FindMissingColumns,
    ragged: bool = False,
    encoding: str = "",
    keep_empty_rows: bool = False,
    numeric: ColumnFilter = None,
) -> FileTable:
    """Read a delimited text file, keeping cells as text so that 007 and NA are unchanged.

    The header is the first line that has every needed column. If there is none, the table has the
    closest line's names and no rows. With `ragged`, rows may differ in their trailing empty cells.
    With `keep_empty_rows`, a row of empty cells is kept, so that predictions line up with the file.
    The `numeric` columns may come as float32, with a null for an empty cell.
    """
    opener = _open_function(path)
    try:
        may_use_arrow = encoding in ("", "utf_8") and opener is open and not ragged
        if may_use_arrow and (arrow_table := read_with_arrow(path, find_missing, numeric)):
            return FileTable(arrow_table, range(2, len(arrow_table) + 2))
        with opener(path, "rb") as file:
            used_encoding = encoding or detect_encoding(
                file.read(_ENCODING_SAMPLE_BYTES), _ENCODING_SAMPLE_BYTES
            )
        with opener(path, "rt", encoding=used_encoding) as file:
            cells, lines = parse_csv(file, find_missing, ragged, keep_empty_rows)
    except UnicodeError:
        raise UserError(
            f"It is not in {encoding or 'one encoding'} throughout. Save it as UTF-8."
        ) from None
    except LookupError:
        raise UserError(f"There is no encoding '{encoding}'. Give one such as cp1250.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UserError(DAMAGED) from None
    is_certain = encoding or used_encoding.startswith("utf")
    return FileTable(cells, lines, "" if is_certain else used_encoding)


def header_of(path: Path, find_missing: FindMissingColumns, encoding: str = "") -> list[str] | None:
    """Return the column names of a text file, read from its first lines, or None for Parquet."""
    if _starts_with(path, b"PAR1"):
        return None
    with _open_function(path)(path, "rb") as file:
        first_bytes = file.read(MAX_HEADER_BYTES)
    lines = (
        first_bytes.decode(encoding or detect_encoding(first_bytes, MAX_HEADER_BYTES), "replace")
        .lstrip("\ufeff")
        .splitlines(keepends=True)
    )
    return find_header(lines, find_missing)[2]  # after the line's number and the delimiter


def _open_function(path: Path) -> Callable[..., IO[Any]]:
    return gzip.open if _starts_with(path, b"\x1f\x8b") else open


def _starts_with(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(signature)) == signature


def detect_encoding(content: bytes, max_bytes: int) -> str:
    """Detect the encoding of a file's first bytes, of which at most `max_bytes` were read."""
    if len(content) == max_bytes:  # It may end inside a character.
        content = content.rpartition(b"\n")[0]
    with suppress(UnicodeError):  # Left to guess, the library takes some UTF-8 for Chinese.
        if "\0" not in content.decode()[:4096]:
            return "utf_8"
    best = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=2**18, threshold=1, cp_isolation=_ENCODINGS
    ).best()
    if best is None or "\0" in str(best)[:4096]:
        raise UserError(
            "It is not a text file, or its encoding is unclear. Save a table or a workbook as CSV "
            "in UTF-8, or set encoding=NAME; and unpack an archive."
        )
    return best.encoding
