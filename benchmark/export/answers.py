"""Predictions as a CSV that a spreadsheet can open safely."""

import csv
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from benchmark.common.console import FORMULA
from benchmark.inputs.samples import Samples


def as_csv(
    site: Samples, probabilities: np.ndarray, classes: Sequence[str], every: bool = False
) -> bytes:
    """A row of NaN gives empty cells. With `every`, each class has a column of its own."""
    lines: list[str] = []
    # The writer quotes a carriage return only if its lines end in one.
    writer = csv.writer(SimpleNamespace(write=lambda line: lines.append(f"{line[:-2]}\n")))
    of_classes = [f"p_{name}" for name in classes if every]
    ours = [site.id_heading, "class", "probability", *of_classes]
    theirs = (f"input_{x}" if x in ours else x or "index" for x in site.id_columns)
    writer.writerow([*ours, *map(_inert, theirs)])
    for file, row, *ids in zip(site.ids(), probabilities, *site.id_columns.values(), strict=True):
        figures = [row.max(), *(row if every else [])]
        answer = [_inert(classes[row.argmax()]), *(f"{x:.6f}" for x in figures)]
        path = f"./{file}" if FORMULA.match(str(file)) else file
        writer.writerow(
            [path, *([""] * len(answer) if np.isnan(row[0]) else answer), *map(_inert, ids)]
        )
    # UTF-8 under any locale, and a file name's own bytes where they are not.
    return "".join(lines).encode("utf-8", "surrogateescape")


def _inert(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text
