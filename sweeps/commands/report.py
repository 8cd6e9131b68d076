"""`shiftbed report`."""

import argparse
from dataclasses import fields
from pathlib import Path

from benchmark.common.console import say, write_file, write_stdout
from benchmark.common.errors import UserError
from benchmark.common.files import user_path
from benchmark.store.candidates import TABLE_NAME
from selection.criteria import CRITERIA, load_plugin
from selection.report import render
from selection.report.formats import FORMAT_BY_SUFFIX, FORMATS
from selection.report.options import ERRORS, GROUPINGS, Options
from selection.report.sources import load_tables, save_tables


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = (
        "Choose a model for each target domain with each criterion, and print the "
        "chosen models' accuracies."
    )
    parser.add_argument(
        "places",
        nargs="*",
        type=user_path,
        metavar="DIR",
        help=f"a sweep's folder, ours or DomainBed's, or a {TABLE_NAME} "
        "(default: runs/, else results/)",
    )
    parser.add_argument(
        "--format", choices=list(FORMATS), help="default: by the suffix of --output, else text"
    )
    parser.add_argument("--output", type=user_path, metavar="FILE", help="default: standard output")
    parser.add_argument("--brief", action="store_true", help="only the first table and the finding")
    parser.add_argument(
        "--r0",
        type=float,
        metavar="X",
        help="the weight of variation against accuracy, both as fractions "
        "(default: estimated for each pool)",
    )
    parser.add_argument(
        "--by",
        choices=GROUPINGS,
        help="choose for each seed, algorithm and target, and give DomainBed's tables",
    )
    parser.add_argument(
        "--criteria",
        type=lambda names: names.replace(",", " ").split(),
        action="extend",
        default=[],
        metavar="A,B",
        help=f"report only these, of: {', '.join(CRITERIA)} (default: all that the runs allow)",
    )
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file that registers criteria of your own; may be repeated",
    )
    parser.add_argument(
        "--curves", action="store_true", help="also show the results by r0 and by pool size"
    )
    parser.add_argument(
        "--error",
        choices=ERRORS,
        default=ERRORS[0],
        help="what follows +/-: the standard error (default), or DomainBed's smaller figure",
    )
    parser.add_argument(
        "--save",
        type=user_path,
        metavar="DIR",
        help=f"also store the candidates as DIR/{TABLE_NAME}; several studies get a subfolder each",
    )
    return parser.parse_intermixed_args(words)


def run(options: argparse.Namespace) -> None:
    format = options.format or _format_of(options.output)
    for plugin in options.plugin:
        load_plugin(plugin)
    settings = {field.name: getattr(options, field.name) for field in fields(Options)}
    tables = load_tables(options.places)
    report = render(tables, format, **settings)
    if options.save:
        save_tables(tables, options.save)
    if options.output:
        write_file(options.output, report)
        say(f"Wrote {options.output}")
    else:
        write_stdout(report)


def _format_of(output: Path | None) -> str:
    suffix = output.suffix.lower() if output else ""
    if suffix not in FORMAT_BY_SUFFIX:
        raise UserError(
            f"No format goes by the suffix '{suffix}'. Add --format, one of: {', '.join(FORMATS)}."
        )
    return FORMAT_BY_SUFFIX[suffix]
