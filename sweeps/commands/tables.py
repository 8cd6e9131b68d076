"""`shiftbed tables`: remake the tables and figures beside each stored table.

A *stored table* is a study's candidates.parquet. The expansion figure plots the features' V over
all domains against their V over the sources.
"""

import argparse

from benchmark.common.console import write_stdout
from benchmark.common.files import user_path


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Parse `words`, the command line after `shiftbed tables`."""
    parser.description = (
        "Write table.md, table.tex and table.csv beside each candidates.parquet; "
        "by-algorithm.md for more than five algorithms; and expansion.png and expansion.pdf "
        "where `shiftbed theory store` has kept their data."
    )
    parser.add_argument(
        "results", nargs="?", type=user_path, default="results", help="default: results"
    )
    return parser.parse_args(words)


def run(options: argparse.Namespace) -> None:
    from selection.report.storing import write_reports

    write_stdout("".join(f"{path}\n" for path in write_reports(options.results)))
