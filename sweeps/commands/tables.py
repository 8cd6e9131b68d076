"""`shiftbed tables`: remake the tables and figures beside each stored table."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from benchmark.common.console import write_file, write_stdout
from benchmark.common.errors import UserError
from benchmark.common.files import user_path
from benchmark.store.analysis import read_feature_counts
from benchmark.store.candidates import TABLE_NAME, CandidateTable, read_table
from selection.report import render

_FORMATS = ("md", "tex", "csv")
_ALGORITHMS_IN_THE_PAPER = 5


def write_tables(results: Path) -> list[Path]:
    """Write each study's files in its folder, and return their paths."""
    stored = sorted(results.rglob(TABLE_NAME))
    if not stored:
        raise UserError(
            f"There is no {TABLE_NAME} under {results}. "
            f"Store one with: shiftbed report runs --save {results / 'NAME'}"
        )
    written = []
    for source in stored:
        table = read_table(source)
        for name, text in _reports(table):
            write_file(source.with_name(name), text)
            written.append(source.with_name(name))
        if counted := read_feature_counts(table):
            from selection.figures.drawing import write_plate
            from selection.figures.expansion import expansion_plate

            written += write_plate(expansion_plate(counted), source.parent)
    return written


def _reports(table: CandidateTable) -> Iterator[tuple[str, str]]:
    for format in _FORMATS:
        yield f"table.{format}", render([table], format)
    if not table.rows.empty and table.rows["algorithm"].nunique() > _ALGORITHMS_IN_THE_PAPER:
        yield "by-algorithm.md", render([table], "md", by="algorithm")


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = (
        f"Write table.md, table.tex and table.csv beside each {TABLE_NAME}; "
        "by-algorithm.md for more than five algorithms; and expansion.png and expansion.pdf "
        "where `shiftbed theory store` has kept their data."
    )
    parser.add_argument(
        "results", nargs="?", type=user_path, default="results", help="default: results"
    )
    return parser.parse_args(words)


def run(options: argparse.Namespace) -> None:
    write_stdout("".join(f"{path}\n" for path in write_tables(options.results)))
