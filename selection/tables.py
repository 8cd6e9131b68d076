"""`python -m selection.tables`: remake the tables beside each stored candidate table."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmark.store.candidates import TABLE_NAME, read_table
from selection.errors import SelectionError
from selection.report import render
from selection.report.console import run_command, write_file, write_stdout

_FORMATS = ("md", "tex", "csv")


def write_tables(results: Path) -> list[Path]:
    """Write table.md, table.tex and table.csv in each study's folder, and return their paths."""
    stored = sorted(results.rglob(TABLE_NAME))
    if not stored:
        raise SelectionError(
            f"There is no {TABLE_NAME} under {results}. "
            f"Store one with: python -m selection.report runs --save {results / 'NAME'}"
        )
    written = []
    for source in stored:
        table = read_table(source)
        for format in _FORMATS:
            path = source.with_name(f"table.{format}")
            write_file(path, render([table], format))
            written.append(path)
    return written


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m selection.tables",
        description=f"Write table.md, table.tex and table.csv beside each {TABLE_NAME}.",
    )
    parser.add_argument("results", nargs="?", type=Path, default="results", help="default: results")
    results = parser.parse_args(arguments).results
    return run_command(lambda: write_stdout("".join(f"{path}\n" for path in write_tables(results))))


if __name__ == "__main__":
    sys.exit(main())
