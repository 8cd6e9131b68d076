"""CSV and TSV, however they were saved, as a table of text."""

import codecs
import csv
import gzip
import io
import zlib
from functools import reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmark.common.errors import UserError
from selection.score.samples import Names

_DELIMITERS = ",\t;| "
_LINES_BEFORE_HEADER = 30
_BLOCK_BYTES = 1 << 26  # No row may be longer.


def read_delimited(path: Path, names: Names) -> pa.Table:
    lines = io.StringIO(_decoded(path.read_bytes()), newline=None)
    header, delimiter = _find_header(lines, names)
    body = lines.read().encode()
    if not body.strip():
        raise UserError("It has a header and no rows. Add one row for each sample.")
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(_DELIMITERS + '"\x1a') and not row.text.startswith("#"):
            ragged.append(row)
            return "error"
        return "skip"

    keys = [str(index) for index in range(len(header))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body + b"\n"),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            # As text, so that the labels 007 and NA stay what they are.
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise UserError(f"It can't be read as CSV ({error}). Save it again.") from None
        row = ragged[0]
        raise UserError(
            f"Row {row.number} has {row.actual_columns} cell(s) and the header has {len(header)}: "
            f"{row.text[:60]!r}. Mend or remove that row."
        ) from None
    columns = [_trimmed(column) for column in table.columns]
    is_filled = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
    return pa.table(columns, names=header).filter(is_filled)


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    column = pc.utf8_trim_whitespace(column)
    if pc.any(pc.starts_with(column, '"')).as_py():  # Quotes that followed a space.
        return pc.replace_substring_regex(column, '^"(.*)"$', r"\1")
    return column


def _decoded(content: bytes) -> str:
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.decompress(content)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise UserError("It is cut off or damaged. Save or copy it again.") from None
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        # A wrong guess at the code page misspells names, but keeps them apart.
        text = content.decode("latin-1")
    if "\0" in text[:4096]:
        raise UserError("It is not npz, safetensors, Parquet or CSV. Save it as one of these.")
    return text.lstrip("\ufeff")


def _find_header(lines: io.StringIO, names: Names) -> tuple[list[str], str]:
    """The first line that names labels and domains, with the delimiter under which it does."""
    closest: tuple[tuple[int, int], list[str]] = ((0, 0), [])
    for line in islice(lines, _LINES_BEFORE_HEADER):
        for delimiter in _DELIMITERS:
            try:
                cells = next(csv.reader([line.strip("\n")], delimiter=delimiter), [])
            except csv.Error:  # The whole of a long line as one cell.
                continue
            header = [cell.strip().strip('"') for cell in cells]
            if header:
                header[0] = header[0].removeprefix("# ")  # as np.savetxt writes it
            found = sum(bool(names.matches(part, header)) for part in ("labels", "domains"))
            # With spaces, a title that speaks of labels and domains would pass for the header.
            if found == 2 and (delimiter != " " or _next_line_has(lines, len(header))):
                return header, delimiter
            if delimiter != " " and (found, len(header)) > closest[0]:
                closest = ((found, len(header)), header)
    if not closest[1]:
        raise UserError("It is empty. Save the features again.")
    for part in ("labels", "domains"):
        names.find(part, closest[1], "column")
    raise AssertionError("A header with both columns is returned above.")


def _next_line_has(lines: io.StringIO, n_cells: int) -> bool:
    position = lines.tell()
    cells = lines.readline().split()
    lines.seek(position)
    return len(cells) == n_cells and not any(mark in "".join(cells) for mark in ",;|")
