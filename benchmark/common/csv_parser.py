"""Parse delimited text with the csv module, tolerating the ways in which people save tables.

It finds the delimiter and the header, which may lie below titles, and copes with comments, padding
and repeated headers. Error messages call the file "it", and the caller puts its name in front.
"""

import csv
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmark.common.errors import UserError

# The header must be among this many lines, and this many bytes, at the top of a file.
LINES_BEFORE_HEADER = 100
MAX_HEADER_BYTES = 2**20
# These characters are stripped from both ends of every cell.
PADDING = " \t\n\x1a\xa0\u200b\u2009\u202f\u3000\ufeff"
# The delimiters are tried in this order.
_DELIMITERS = ",;\t| "
# No text has this character, so a line that is split on it stays one cell.
_NO_DELIMITER = "\uffff"
# This line is added after a file's last one. It is random, so no real cell ends in it.
_SENTINEL_LINE = uuid.uuid4().hex
_CELLS_PER_BATCH = 2**20

# Given a header's names, it returns the columns that the caller needs and the header lacks.
FindMissingColumns = Callable[[list[str]], list[str]]

csv.field_size_limit(2**26)  # One cell may hold a whole embedding.


def parse_csv(
    file: IO[str], find_missing: FindMissingColumns, ragged: bool, keep_empty_rows: bool
) -> tuple[pa.Table, list[int]]:
    """Parse a text file with the csv module, and return the table and each row's line number.

    It works in batches, so that few cells are Python objects at a time.

    With `ragged`, rows may differ in their trailing empty cells. With `keep_empty_rows`, a row of
    empty cells is kept. If the header lacks a column that `find_missing` needs, no rows are read.
    """
    first_lines = [line.lstrip("\ufeff") for line in islice(file, LINES_BEFORE_HEADER + 1)]
    header_end, delimiter, header = find_header(first_lines, find_missing)
    while ragged and not header[-1]:
        header.pop()
    if _has_unnamed_row_numbers(
        header, first_lines[header_end:-1] or first_lines[header_end:], delimiter
    ):
        header = ["", *header]
    if len(header) == 1:  # A comma in a line is then part of its only cell.
        delimiter = _NO_DELIMITER
    body = [] if find_missing(header) else chain(first_lines[header_end:], file)
    rows = _data_rows(_read_records(body, delimiter, header_end), header, delimiter, ragged)
    if not keep_empty_rows:
        rows = ((line, cells) for line, cells in rows if any(cells))
    schema = pa.schema([(name, pa.string()) for name in header])
    line_numbers, batches = [], []
    while batch := list(islice(rows, _CELLS_PER_BATCH // len(header) + 1)):
        line_numbers += [line for line, _ in batch]
        columns = zip(*(cells for _, cells in batch), strict=True)
        batches.append(pa.record_batch(list(columns), schema=schema))
    return pa.Table.from_batches(batches, schema), line_numbers


def _has_unnamed_row_numbers(header: list[str], lines: list[str], delimiter: str) -> bool:
    """Return whether each of these lines begins with a number that has no name, as R writes it."""
    rows = [cells for cells in _csv_reader(lines, delimiter) if cells]
    # In a single column, 1,5 is a number with a decimal comma, unless the 1 is quoted.
    if len(rows) < 2 or (len(header) == 1 and not lines[0].startswith('"')):
        return False
    are_numbered = all(len(cells) == len(header) + 1 and cells[0].isdigit() for cells in rows)
    return are_numbered and any(cells[-1] for cells in rows)


def _csv_reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")


def _clean_cells(cells: list[str]) -> list[str]:
    """Strip the cells of padding and of a spreadsheet's ="..." wrapper."""
    cells = [cell.strip(PADDING) for cell in cells]
    if '="' not in "".join(cells):
        return cells
    # ="007" is how a spreadsheet is told to keep the zeros.
    return [cell[2:-1] if cell[:2] == '="' and cell[-1] == '"' else cell for cell in cells]


def find_header(lines: list[str], find_missing: FindMissingColumns) -> tuple[int, str, list[str]]:
    """Return the header's last line number, its delimiter and its names. Titles may lie above.

    The header is the first line that has every needed column, or else the one that lacks fewest.
    """
    possible_headers = []
    for first, line in enumerate(lines[:LINES_BEFORE_HEADER]):
        for delimiter in _DELIMITERS:
            # np.savetxt writes the header as a comment. A quoted name may span several lines.
            reader = _csv_reader([line.removeprefix("# "), *lines[first + 1 :]], delimiter)
            names = [re.sub(r"\s*\n\s*", " ", name) for name in _clean_cells(next(reader, []))]
            last_line = first + reader.line_num
            below = "".join(lines[last_line : last_line + 1])
            # With spaces, a title that speaks of the columns would pass for the header.
            is_title = len(below.split()) != len(names) or any(sign in below for sign in ",;|")
            if not any(names) or (delimiter == " " and is_title):
                continue
            if not find_missing(names):
                return last_line, delimiter, names
            possible_headers.append((last_line, delimiter, names))
    if not possible_headers:
        raise UserError("It is empty. Give a table with a header and a row for each sample.")
    return min(possible_headers, key=lambda each: (len(find_missing(each[2])), -len(each[2])))


def _read_records(
    lines: Iterable[str], delimiter: str, start: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's first line number and its cells, and refuse an unclosed quote.

    A *record* is what the csv module reads as one row, which may span lines. `start` is the number
    of the file's lines that come before `lines`.
    """
    # An unclosed quote silently swallows the rest of the file. A sentinel last line detects that.
    reader = _csv_reader(chain(lines, [_SENTINEL_LINE]), delimiter)
    line = start + 1
    with suppress(csv.Error):
        for cells in reader:
            if cells == [_SENTINEL_LINE]:
                return
            if cells and cells[-1].endswith(_SENTINEL_LINE):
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
    width = len(header)
    count = 0  # the data rows so far, for an error's message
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
                f"quotes around a value that holds {delimiter!r}, or name the extra column."
            )
        if len(cells) < width:
            raise UserError(
                f"Row {count} has {len(cells)} cell(s) and the header has {width}. Fix or remove "
                f"line {line}."
            )
        yield line, [""] * width if is_header_distinct and cells == header else cells
