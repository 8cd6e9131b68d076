"""Predictions as a CSV that a spreadsheet can open safely, for `predict` and `deploy`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmark.common.console import FORMULA
from benchmark.inputs.samples import Samples

_MILLION = 10**6
# A column holds probabilities, or numbers, or else distinct texts with each row's index among them.
PredictionColumn = np.ndarray | tuple[Sequence[str], np.ndarray]
# These columns hold a numeric label's prediction, and the ends of its interval.
_NUMBER_HEADINGS = ("value", "low", "high")


def cell_values(values: PredictionColumn) -> np.ndarray:
    """Return a column with one value for each row."""
    return np.array(values[0], object)[values[1]] if isinstance(values, tuple) else values


def as_csv(site: Samples, predictions: Mapping[str, PredictionColumn], with_ids: bool) -> bytes:
    """Return a line for each of the site's samples. NaN gives an empty cell.

    `with_ids` names images by their paths, and ends each line with the site's id columns. Otherwise
    samples are only numbered, and nothing is copied from the site's files.
    """
    # Images' ids are their paths, and a table's are a range of row numbers.
    ids: Sequence[Any] = site.ids() if with_ids else range(1, len(site) + 1)
    id_columns = site.id_columns if with_ids else {}
    if isinstance(ids, range):
        sample_ids = pa.array(np.arange(ids.start, ids.stop)).cast(pa.large_string())
    else:
        # `FORMULA` matches a text that a spreadsheet would run as a formula.
        sample_ids = _escape_cells([f"./{path}" if FORMULA.match(path) else path for path in ids])
    headings = [site.id_heading if with_ids else "row", *predictions]
    id_headings = [f"input_{name}" if name in headings else name or "index" for name in id_columns]
    columns = [
        sample_ids,
        *map(_format_column, predictions, predictions.values()),
        *map(_escape_cells, id_columns.values()),
    ]
    header = b",".join(_escape_cells([*headings, *id_headings]).to_pylist())
    lines = _join(_join(*columns, by=b","), pa.scalar(b""), by=b"\n")
    # An Arrow array's third buffer holds all its values' bytes, one after another.
    return header + b"\n" + (lines.buffers()[2].to_pybytes() if len(lines) else b"")


def _join(*parts: pa.Array | pa.Scalar, by: bytes) -> pa.Array:
    binary = (part.cast(pa.large_binary()) for part in (*parts, pa.scalar(by)))
    return pc.binary_join_element_wise(*binary, null_handling="replace")


def _format_column(heading: str, values: PredictionColumn) -> pa.Array:
    if isinstance(values, tuple):
        return _escape_cells(values[0]).take(values[1])
    if heading in _NUMBER_HEADINGS:
        return pa.array(values, from_pandas=True).cast(pa.large_string())
    # Six decimals are written through whole numbers, since formatting in Python is far slower.
    digits = pa.array(np.round(values * _MILLION), from_pandas=True).cast(pa.int64())
    return pc.binary_replace_slice(pc.ascii_lpad(digits.cast(pa.large_string()), 7, "0"), 1, 1, ".")


def _escape_cells(texts: Sequence[str]) -> pa.Array:
    """Return texts as CSV cells that a spreadsheet will not run.

    They are UTF-8 under any locale, but a file name that is not keeps its own bytes.
    """
    harmless = (f"'{text}" if FORMULA.match(text) else text for text in texts)
    cells = pa.array(
        (text.encode("utf-8", "surrogateescape") for text in harmless), pa.large_binary()
    )
    quote = pa.scalar(b'"')
    quoted = _join(quote, pc.replace_substring(cells, '"', '""'), quote, by=b"")
    return pc.if_else(pc.match_substring_regex(cells, '[",\r\n]'), quoted, cells)
