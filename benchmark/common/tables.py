"""The one reader of tables: delimited text, however it was saved, and Parquet.

Its error messages call the file "it", and the caller puts the file's name in front.
"""

import codecs
import csv
import gzip
import re
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from benchmark.common.errors import UserError, join_first_few
from benchmark.common.machine import usable_cores

DAMAGED = "It is cut off or damaged. Save or copy it again."
LINES_BEFORE_HEADER = 100
_REMEDY = "save it as UTF-8, or name its own, as in encoding=cp1250 or encoding=shift_jis."
# Given every code page, the library takes the few accents of a Western table for Baltic or Czech.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "gb18030"]
_BYTES_TO_JUDGE, _BYTES_AT_TOP = 2**28, 2**20
_DELIMITERS, _NO_DELIMITER = ",;\t| ", "\uffff"
_PADDING = " \t\n\x1a\xa0\u200b\u2009\u202f\u3000\ufeff"
_NO_NUMBER = ("", "NA", "N/A", "NaN", "nan", "NULL", "null", "?")
_FIRST_LINE = re.compile(rb"[^\r\n]*(\r\n?|\n)?")
_LINES_AT_ONCE = 500  # so that a wide table has few blocks
_LAST_LINE = uuid.uuid4().hex  # No file has a cell that ends in it.
_CELLS_AT_ONCE, _LEAST_BYTES_FOR_ARROW, _BYTES_AT_ONCE = 2**20, 2**20, 2**22
# Given a header's names, it returns the columns that the caller needs and the header lacks.
Lacking = Callable[[list[str]], list[str]]
Wanted = Callable[[str], bool] | None  # a test of a column's name

csv.field_size_limit(2**26)  # One cell may hold a whole embedding.


@dataclass(frozen=True)
class FileTable:
    """A table as it was read from a file."""

    cells: pa.Table
    lines: Sequence[int] = ()  # where each row of a text file begins
    guess: str = ""  # the guessed encoding, if neither the file nor the settings gave one

    @property
    def warnings(self) -> list[str]:
        doubt = f"It is not UTF-8, and is read as {self.guess}. If names look wrong, {_REMEDY}"
        return [doubt] if self.guess else []

    def check_classes(self, names: Iterable[str]) -> None:
        """Refuse non-ASCII class names if the encoding was guessed.

        A saved model keeps its class names, and no guess of an encoding is safe.
        """
        if self.guess and (guessed := sorted({name for name in names if not name.isascii()})):
            raise UserError(
                f"It is not UTF-8. As {self.guess}, it has the classes {join_first_few(guessed)}. "
                "If that is "
                f"right, set encoding={self.guess}; if not, {_REMEDY}"
            )


def read_table(
    path: Path,
    lacking: Lacking,
    encoding: str = "",
    keep_empty_rows: bool = False,
    numeric: Wanted = None,
) -> FileTable:
    """Read a Parquet or delimited text file. The content decides which, not the name."""
    if not _starts_with(path, b"PAR1"):
        return read_delimited(path, lacking, False, encoding, keep_empty_rows, numeric)
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            lacking(file.schema_arrow.names)  # It may refuse them at once.
            return FileTable(file.read())
    except (pa.ArrowException, OSError):
        raise UserError(DAMAGED) from None


def read_delimited(
    path: Path,
    lacking: Lacking,
    ragged: bool = False,
    encoding: str = "",
    keep_empty_rows: bool = False,
    numeric: Wanted = None,
) -> FileTable:
    """Read a delimited text file, keeping cells as text so that 007 and NA are unchanged.

    The header is the first line that has every needed column. If there is none, the table has the
    closest line's names and no rows. With `ragged`, rows may differ in their trailing empty cells.
    With `keep_empty_rows`, a row of empty cells is kept, so that predictions line up with the file.
    The `numeric` columns may come as float32, with a null for an empty cell.
    """
    opener = _open_function(path)
    try:
        may_be_plain = encoding in ("", "utf_8") and opener is open and not ragged
        if may_be_plain and (plain := _read_with_arrow(path, lacking, numeric)):
            return FileTable(plain, range(2, len(plain) + 2))
        with opener(path, "rb") as file:
            used_encoding = encoding or _detect_encoding(
                file.read(_BYTES_TO_JUDGE), _BYTES_TO_JUDGE
            )
        with opener(path, "rt", encoding=used_encoding) as file:
            cells, lines = _parse(file, lacking, ragged, keep_empty_rows)
    except UnicodeError:
        raise UserError(
            f"It is not in {encoding or 'one encoding'} throughout. Save it as UTF-8."
        ) from None
    except LookupError:
        raise UserError(f"There is no encoding '{encoding}'. Give one such as cp1250.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UserError(DAMAGED) from None
    return FileTable(
        cells, lines, "" if encoding or used_encoding.startswith("utf") else used_encoding
    )


def header_of(path: Path, lacking: Lacking, encoding: str = "") -> list[str] | None:
    """Return the column names of a text file, read from its first lines, or None for Parquet."""
    if _starts_with(path, b"PAR1"):
        return None
    with _open_function(path)(path, "rb") as file:
        top = file.read(_BYTES_AT_TOP)
    lines = (
        top.decode(encoding or _detect_encoding(top, _BYTES_AT_TOP), "replace")
        .lstrip("\ufeff")
        .splitlines(keepends=True)
    )
    return _find_header(lines, lacking)[2]


def _open_function(path: Path) -> Callable[..., IO[Any]]:
    return gzip.open if _starts_with(path, b"\x1f\x8b") else open


def _starts_with(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(signature)) == signature


def _detect_encoding(content: bytes, cut_at: int) -> str:
    """Detect the encoding of a file's first bytes, of which at most `cut_at` were read."""
    if len(content) == cut_at:  # It may end inside a character.
        content = content.rpartition(b"\n")[0]
    with suppress(UnicodeError):  # Left to guess, the library takes some UTF-8 for Chinese.
        if "\0" not in content.decode()[:4096]:
            return "utf_8"
    best = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=2**18, threshold=1, cp_isolation=_ENCODINGS
    ).best()
    if best is None or "\0" in str(best)[:4096]:
        raise UserError(
            "It is not a text file, or its encoding is unclear. Save a table or a workbook as "
            "CSV in UTF-8, or set encoding=NAME; and unpack an archive."
        )
    return best.encoding


def _read_with_arrow(path: Path, lacking: Lacking, numeric: Wanted) -> pa.Table | None:
    """Read a large file with Arrow, or return None unless `_parse` would change nothing in it.

    Arrow is many times as fast. The file must be UTF-8 with a header and then one row on each line,
    with no padding and no quote left in a cell.
    """
    if path.stat().st_size < _LEAST_BYTES_FOR_ARROW:
        return None
    try:
        with path.open(encoding="utf_8_sig") as file:
            top = list(islice(file, LINES_BEFORE_HEADER + 1))
    except UnicodeError:
        return None
    if any("\0" in line for line in top):
        return None
    start, delimiter, header = _find_header(top, lacking)
    if start > 1 or delimiter == " " or lacking(header):
        return None
    are_numbers = [bool(numeric and numeric(name)) for name in header]
    all_text = [False] * len(header)
    attempts = [are_numbers, all_text] if any(are_numbers) else [all_text]
    for as_numbers in attempts:
        # The first fault cancels the other blocks.
        with (
            suppress(pa.ArrowException, _NotPlainError),
            ThreadPoolExecutor(usable_cores()) as pool,
        ):
            read, offsets = (
                partial(_parse_block, path, delimiter, header, as_numbers),
                _block_offsets(path),
            )
            return pa.concat_tables(pool.map(read, offsets, offsets[1:]))
    return None


class _NotPlainError(Exception):
    """A block of the file needs the slower, more tolerant parser."""


def _block_offsets(path: Path) -> list[int]:
    """Return byte offsets that split a file between lines, into blocks that fit a CPU cache."""
    cuts, size = [0], path.stat().st_size
    with path.open("rb") as file:
        step = max(_BYTES_AT_ONCE, _LINES_AT_ONCE * len(file.readline(_BYTES_AT_TOP)))
        while cuts[-1] < size:
            file.seek(min(cuts[-1] + step, size))
            cuts.append(file.tell() + len(file.readline()))
    return cuts


def _parse_block(
    path: Path, delimiter: str, header: list[str], are_numbers: list[bool], start: int, end: int
) -> pa.Table:
    """Parse the bytes from `start` to `end` with Arrow, or raise _NotPlainError."""
    with path.open("rb") as file:
        file.seek(start)
        lines = file.read(end - start)
    if not start:
        lines = _FIRST_LINE.sub(b"", lines, 1)
    # Arrow would drop a byte order mark, and pass over an open quote.
    if (
        lines.startswith(codecs.BOM_UTF8)
        or np.count_nonzero(np.frombuffer(lines, "u1") == ord('"')) % 2
    ):
        raise _NotPlainError
    kinds = {str(at): pa.float32() if x else pa.string() for at, x in enumerate(are_numbers)}
    columns = pyarrow.csv.read_csv(
        pa.py_buffer(lines),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(lines) + 1, column_names=kinds),
        pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=kinds, null_values=_NO_NUMBER),
    ).columns
    typed = list(zip(columns, header, are_numbers, strict=True))
    is_blank = _any_row_in_all_masks(
        pc.is_null(x) if is_number else pc.equal(x, "") for x, _, is_number in typed
    )
    # Columns may be called 0, 1 and so on, and then a repeated header looks like a row.
    is_header = _any_row_in_all_masks(
        pc.equal(x, _number(name) if is_number else name) for x, name, is_number in typed
    )
    texts = (part for x, _, is_number in typed if not is_number for part in x.chunks)
    if is_blank or is_header or not all(map(_is_clean, texts)):
        raise _NotPlainError
    return pa.table(columns, header)


def _any_row_in_all_masks(marks: Iterable[pa.ChunkedArray]) -> bool:
    """Return whether some row is true in every mask. It usually reads only the first few."""
    return all(pc.any(each).as_py() for each in accumulate(marks, pc.and_))


def _number(name: str) -> pa.Scalar:
    return pa.scalar(pd.to_numeric(name, errors="coerce"), pa.float32())


def _is_clean(cells: pa.Array) -> bool:
    """Return whether no cell has a quote, a line break, a NUL or padding."""
    content = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    if any(sign in content for sign in (b'"', b"\r", b"\n", b"\0")):
        return False
    is_bare = content.isascii() and not any(sign in content for sign in (b" ", b"\t", b"\x1a"))
    return is_bare or pc.utf8_trim(cells, _PADDING).equals(cells)


def _parse(
    file: IO[str], lacking: Lacking, ragged: bool, keep_empty_rows: bool
) -> tuple[pa.Table, list[int]]:
    """Parse a text file with the csv module, and return the table and each row's line number.

    It works in batches, so that few cells are Python objects at a time.
    """
    top = [line.lstrip("\ufeff") for line in islice(file, LINES_BEFORE_HEADER + 1)]
    start, delimiter, header = _find_header(top, lacking)
    while ragged and not header[-1]:
        header.pop()
    if _has_unnamed_row_numbers(header, top[start:-1] or top[start:], delimiter):
        header = ["", *header]
    if len(header) == 1:  # A comma in a line is then part of its only cell.
        delimiter = _NO_DELIMITER
    body = [] if lacking(header) else chain(top[start:], file)
    rows = _data_rows(_records(body, delimiter, start), header, delimiter, ragged)
    if not keep_empty_rows:
        rows = ((line, cells) for line, cells in rows if any(cells))
    schema = pa.schema([(name, pa.string()) for name in header])
    lines, batches = [], []
    while batch := list(islice(rows, _CELLS_AT_ONCE // len(header) + 1)):
        lines += [line for line, _ in batch]
        columns = zip(*(cells for _, cells in batch), strict=True)
        batches.append(pa.record_batch(list(columns), schema=schema))
    return pa.Table.from_batches(batches, schema), lines


def _has_unnamed_row_numbers(header: list[str], lines: list[str], delimiter: str) -> bool:
    """Return whether each of these lines begins with a number that has no name, as R writes it."""
    rows = [cells for cells in _split_line(lines, delimiter) if cells]
    # In a single column, 1,5 is a number with a decimal comma, unless the 1 is quoted.
    if len(rows) < 2 or (len(header) == 1 and not lines[0].startswith('"')):
        return False
    are_numbered = all(len(cells) == len(header) + 1 and cells[0].isdigit() for cells in rows)
    return are_numbered and any(cells[-1] for cells in rows)


def _split_line(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")


def _clean_cells(cells: list[str]) -> list[str]:
    """Strip the cells of padding and of a spreadsheet's ="..." wrapper."""
    cells = [cell.strip(_PADDING) for cell in cells]
    if '="' not in "".join(cells):
        return cells
    # ="007" is how a spreadsheet is told to keep the zeros.
    return [cell[2:-1] if cell[:2] == '="' and cell[-1] == '"' else cell for cell in cells]


def _find_header(lines: list[str], lacking: Lacking) -> tuple[int, str, list[str]]:
    """Return the header's last line number, its delimiter and its names. Titles may lie above."""
    candidates = []
    for first, line in enumerate(lines[:LINES_BEFORE_HEADER]):
        for delimiter in _DELIMITERS:
            # np.savetxt writes the header as a comment. A quoted name may span several lines.
            reader = _split_line([line.removeprefix("# "), *lines[first + 1 :]], delimiter)
            names = [re.sub(r"\s*\n\s*", " ", name) for name in _clean_cells(next(reader, []))]
            number = first + reader.line_num
            below = "".join(lines[number : number + 1])
            # With spaces, a title that speaks of the columns would pass for the header.
            is_title = len(below.split()) != len(names) or any(mark in below for mark in ",;|")
            if not any(names) or (delimiter == " " and is_title):
                continue
            if not lacking(names):
                return number, delimiter, names
            candidates.append((number, delimiter, names))
    if not candidates:
        raise UserError("It is empty. Give a table with a header and a row for each sample.")
    return min(candidates, key=lambda each: (len(lacking(each[2])), -len(each[2])))


def _records(lines: Iterable[str], delimiter: str, start: int) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's first line number and its cells, and refuse an unclosed quote."""
    # An unclosed quote silently swallows the rest of the file. A sentinel last line detects that.
    reader, line = _split_line(chain(lines, [_LAST_LINE]), delimiter), start + 1
    with suppress(csv.Error):
        for cells in reader:
            if cells == [_LAST_LINE]:
                return
            if cells and cells[-1].endswith(_LAST_LINE):
                break
            yield line, _clean_cells(cells)
            line = start + reader.line_num + 1
    raise unclosed_quote_error(line)


def unclosed_quote_error(line: int) -> UserError:
    """Return the UserError for an unclosed quote on this line."""
    return UserError(
        f"See line {line}: a value runs on past the line's end. Close its double quote, or remove "
        "the line break."
    )


def _data_rows(
    records: Iterable[tuple[int, list[str]]], header: list[str], delimiter: str, ragged: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield each data row with its line number.

    A line that is as wide as the header is a row, whatever it holds. A narrower one is skipped if
    it is blank or a comment. A repeat of the header, as joined files have, is an empty row.
    """
    width, count = len(header), 0
    # With one column, or with numbers for names, a row of data may look just like the header.
    is_header_distinct = width > 1 and not all(map(str.isdigit, header))
    # Where rows may be short, "#1.png" is a row.
    comment_mark = "# " if ragged else "#"
    for line, cells in records:
        cells = cells or [""]
        if len(cells) != width and not any(cells):
            continue
        if len(cells) < width and cells[0].startswith(comment_mark):
            continue
        if ragged and not any(cells[width:]):
            cells = cells[:width] + [""] * (width - len(cells))
        count += 1
        if len(cells) > width:
            raise UserError(
                f"See line {line}: there are more values than the header has names. Put double "
                f"quotes round a value that holds {delimiter!r}, or name the extra column."
            )
        if len(cells) < width:
            raise UserError(
                f"Row {count} has {len(cells)} cell(s) and the header has {width}. Mend or remove "
                f"line {line}."
            )
        yield line, [""] * width if is_header_distinct and cells == header else cells
