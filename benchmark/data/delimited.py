"""Named columns of a delimited text file, however it was saved. Every value stays text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from benchmark.common.errors import UserError
from benchmark.data.names import bare, composed, some

MAX_BYTES = 256 * 2**20
_LINES_BEFORE_HEADER = 100
_DELIMITERS = ",;\t|"
_PADDING = " \t\n\xa0\u200b\u2009\u202f\u3000\ufeff"
_LAST_LINE = "\0"


@dataclass(frozen=True)
class Table:
    rows: list[tuple[int, dict[str, str]]]  # with their line numbers
    other_columns: list[str]
    warnings: list[str]


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    text, warnings = _decode(path)
    lines = io.StringIO(text.rstrip("\x1a"), newline=None)
    start, delimiter, header = _find_header(path, lines, required)
    names = [bare(cell) for cell in header]
    for name in (*required, *optional):
        if names.count(name) > 1:
            raise UserError(f"{path} has two columns called '{name}'. Rename or remove one.")
    wanted = {name: names.index(name) for name in (*required, *optional) if name in names}
    width = max(index for index, cell in enumerate(header) if cell) + 1
    rows = []
    for line, cells in _rows(path, lines, delimiter, start):
        is_comment = cells[0].startswith("#") and not any(cells[1:])
        if is_comment or cells == header:
            continue
        if any(cells[width:]):
            raise UserError(
                f"{path}, line {line}: there are more values than the header has names. Put double "
                f"quotes round a value that holds {delimiter!r}, or name the extra column."
            )
        row = {name: cells[index] if index < len(cells) else "" for name, index in wanted.items()}
        if any("\n" in value for value in row.values()):
            raise _open_quote(path, line)
        if empty := [name for name in required if not row[name]]:
            raise UserError(
                f"{path}, line {line} ({some(filter(None, cells), 3)[:80]}) has no "
                f"{' and no '.join(empty)}. Complete the line, or remove it."
            )
        rows.append((line, row))
    return Table(rows, [cell for cell in header if cell and bare(cell) not in wanted], warnings)


def _decode(path: Path) -> tuple[str, list[str]]:
    with path.open("rb") as file:
        raw = b"" if path.stat().st_size > MAX_BYTES else file.read()
    if not raw:
        problem = (
            f"is over the limit of {MAX_BYTES >> 20} MiB" if path.stat().st_size else "is empty"
        )
        raise UserError(
            f"{path} {problem}. Give a manifest with a header and a row for each image."
        )
    warnings = []
    try:
        text = raw.decode(_encoding(raw))
    except UnicodeDecodeError:
        text = raw.decode("cp1252", "replace")
        warnings = [f"{path.name} is not UTF-8, and is read as Windows-1252."]
    if "\0" in text:
        raise UserError(
            f"{path} is not a text file. Save a workbook as CSV; unpack an archive, and name its "
            "folder."
        )
    return text, warnings


def _encoding(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(raw) >= 8 and not any(raw[1:8:2]):
        return "utf-16-le"
    return "utf-16-be" if len(raw) >= 8 and not any(raw[:8:2]) else "utf-8-sig"


def _clean(cell: str) -> str:
    cell = cell.strip(_PADDING)
    # ="007" is how a spreadsheet is told to keep the zeros.
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def _find_header(
    path: Path, lines: Iterator[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter and its cells. Lines above it are titles."""
    closest: tuple[int, int, list[str]] = (0, 0, [])
    for number, line in enumerate(islice(lines, _LINES_BEFORE_HEADER), 1):
        for delimiter in _DELIMITERS:
            reader = csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
            cells = [_clean(cell) for cell in next(reader, [])]
            found = len(set(required) & set(map(bare, cells)))
            if found == len(required):
                return number, delimiter, cells
            closest = max(closest, (found, len(cells), cells), key=lambda each: each[:2])
    lacking = [name for name in required if name not in map(bare, closest[2])]
    seen = re.sub(r"\s+", " ", some(filter(None, closest[2]), 8))[:200] or "nothing"
    raise UserError(
        f"{path} has no column called {' or '.join(lacking)}; the line most like a header holds: "
        f"{seen}. One of its first {_LINES_BEFORE_HEADER} lines must name the columns "
        f"{', '.join(required)}, with commas, semicolons or tabs between them."
    )


def _rows(
    path: Path, lines: Iterator[str], delimiter: str, start: int
) -> Iterator[tuple[int, list[str]]]:
    # An open quote swallows the rest in silence, which a last line of our own brings to light.
    reader = csv.reader(chain(lines, [_LAST_LINE]), delimiter=delimiter, skipinitialspace=True)
    line = start + 1
    try:
        for cells in reader:
            if cells == [_LAST_LINE]:
                return
            if cells and cells[-1].endswith(_LAST_LINE):
                break
            if any(cleaned := [composed(_clean(cell)) for cell in cells]):
                yield line, cleaned
            line = start + reader.line_num + 1
    except csv.Error:
        pass
    raise _open_quote(path, line)


def _open_quote(path: Path, line: int) -> UserError:
    return UserError(
        f"{path}, line {line}: a value runs on past the line's end. Close its double quote, or "
        "remove the line break."
    )
