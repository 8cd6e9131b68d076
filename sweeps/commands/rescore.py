"""`shiftbed rescore`: score stored snapshots again, with no data set and no training."""

import argparse

from benchmark.common.console import write_stdout
from benchmark.common.errors import UserError
from benchmark.common.files import user_path


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = (
        "Score a sweep's stored snapshots again. Reports then show the new scores. "
        "A setting that is not given stays as the study has it."
    )
    add = parser.add_argument
    add("folder", type=user_path, metavar="DIR", help="a sweep's or a study's folder")
    add("--min-cell-size", type=int, metavar="N", help="smaller (domain, class) cells are skipped")
    add(
        "--informative-threshold",
        type=float,
        metavar="X",
        help="the least informativeness of a feature that variation-informative counts",
    )
    add("--threads", type=int, metavar="N", help="default: all usable cores")
    return parser.parse_args(words)


def run(options: argparse.Namespace) -> None:
    from selection.rescoring import SETTINGS, rescore, studies_in

    changes = {name: value for name in SETTINGS if (value := getattr(options, name)) is not None}
    if options.threads is not None and options.threads < 1:
        raise UserError("--threads must be at least 1.")
    for study in studies_in(options.folder):
        count = rescore(study, changes, options.threads)
        write_stdout(f"{study.path}: {count:,} candidate(s) scored\n")
