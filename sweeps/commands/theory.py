"""`shiftbed theory`: analyse expansion functions, learnability and bounds.

A problem is *learnable* if an expansion function bounds the variation of its informative features.
The *general bound* limits the gap between the loss on unseen and on source domains, for any head.
The *Gaussian problem* is a synthetic example whose V and I have closed forms.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from benchmark.common.console import say, write_stdout
from benchmark.common.files import user_path


def _number_type(kind: type, low: float, high: float, rule: str) -> Callable[[str], Any]:
    """Return an argparse type for a number from `low` to `high`. `rule` words the error."""

    def convert(text: str) -> Any:
        try:
            if math.isfinite(value := kind(text)) and low <= value <= high:
                return value
        except (ValueError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(f"must be {rule}, not '{text}'")

    return convert


_FRACTION_TYPE = _number_type(float, 0, 1, "a number from 0 to 1")
_COUNT_TYPE = _number_type(int, 0, math.inf, "a whole number, 0 or more")


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = (
        "When is generalising possible? Expansion functions, learnability and bounds. "
        "This is analysis: it may read the target, so don't choose a model by it."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    sweep = command("sweep", "analyse a sweep's candidates")
    sweep.add_argument(
        "places", nargs="*", type=user_path, metavar="DIR", help="default: runs/, else results/"
    )
    which = sweep.add_mutually_exclusive_group()
    which.add_argument(
        "--sample",
        type=_COUNT_TYPE,
        default=8,
        metavar="N",
        help="examine the snapshots of this many candidates, drawn at random (default: 8)",
    )
    which.add_argument(
        "--candidate",
        action="append",
        default=[],
        metavar="RUN[/CANDIDATE]",
        help="examine this one instead, by default at its last step; may be repeated",
    )
    _add_analysis_options(sweep, "paper")

    file = command("file", "analyse one model's features")
    add = file.add_argument
    add("file", type=user_path, metavar="FILE", help="as for shiftbed score")
    add(
        "--unseen",
        action="append",
        default=[],
        metavar="DOMAIN",
        help="a domain that is no source; may be repeated (default: each source in turn)",
    )
    for part in ("features", "labels", "domains"):
        add(f"--{part}", metavar="NAME", help=f"the {part}' array or column")
    add(
        "--min-cell-size",
        type=_number_type(int, 2, math.inf, "a whole number, 2 or more"),
        default=5,
        metavar="N",
        help="skip a class in a domain that has fewer samples of it (default: 5)",
    )
    _add_analysis_options(file, "per-feature")

    gaussian = command("gaussian", "run the Gaussian problem, whose answers are known")
    add = gaussian.add_argument
    add("--cell-size", type=_COUNT_TYPE, default=50_000, metavar="N", help="default: 50000")
    add("--k", type=float, default=3.0, help="how much further unseen domains drift (default: 3)")
    add("--seed", type=_COUNT_TYPE, default=0, metavar="N", help="default: 0")
    _add_output_options(gaussian)

    # The four-panel figure is that of the expansion function.
    store = command("store", "keep the four-panel figure's data beside stored candidate tables")
    store.add_argument("runs", nargs="?", type=user_path, default="runs", help="default: runs")
    store.add_argument(
        "results", nargs="?", type=user_path, default="results", help="default: results"
    )
    return parser.parse_args(words)


def _add_analysis_options(parser: argparse.ArgumentParser, estimator: str) -> None:
    """Add options that are fields of `AnalysisSettings`, and those for the output.

    `estimator` is the default way to estimate V and I: "paper" smooths all features with one
    bandwidth, and "per-feature" fits one to each.
    """
    add = parser.add_argument
    add("--delta", type=_FRACTION_TYPE, default=0.3, metavar="X", help="the least I (default: 0.3)")
    add(
        "--slope",
        type=_number_type(float, 1, math.inf, "a number, 1 or more"),
        metavar="K",
        help="check learnability with s(x) = K·x, and list the features that break it",
    )
    add(
        "--quantile",
        type=_number_type(float, 1e-9, 1, "a number over 0 and at most 1"),
        metavar="Q",
        help="the share of features that s must cover, such as 0.99 (default: all)",
    )
    add(
        "--alpha",
        type=_number_type(float, 1e-9, math.inf, "a positive number"),
        default=2.0,
        metavar="X",
        help="the densities' rate of decay that the general bound assumes (default: 2)",
    )
    add(
        "--sources-only",
        action="store_true",
        help="ignore the target: each source in turn plays the unseen domain",
    )
    add(
        "--estimator",
        choices=["per-feature", "paper"],
        default=estimator,
        help=f"default: {estimator}",
    )
    _add_output_options(parser)


def _add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--figures", type=user_path, metavar="DIR", help="write PNG and PDF files there"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace) -> None:
    if options.command == "store":
        from selection.report.storing import save_counts

        # This stores each study's histogram of features by V and I.
        for path in save_counts(options.runs, options.results):
            write_stdout(f"{path}\n")
        return

    from selection.report.theory import as_json, as_text

    results = _analyse(options)
    write_stdout(as_json(results) if options.json else as_text(results))
    if options.figures:
        from selection.report.formats.image import write_figure

        for findings, figures in results.items():
            folder = options.figures if len(results) == 1 else options.figures / findings.title
            for figure in figures:
                say("Wrote " + ", ".join(map(str, write_figure(figure, folder))))


def _analyse(options: argparse.Namespace) -> dict:
    """Run the analysis that the subcommand names, and return its findings with their figures."""
    from selection.external.feature_files import ArrayNames
    from selection.report import theory
    from selection.report.sources import load_tables
    from selection.theory.analysis import AnalysisSettings

    if options.command == "gaussian":
        return theory.analyse_gaussian_problem(options.cell_size, options.k, options.seed)
    given = {
        each.name: vars(options)[each.name]
        for each in fields(AnalysisSettings)
        if each.name in options
    }
    # `explains` also finds the features and classes behind a model's V, which only figures show.
    settings = AnalysisSettings(**given, explains=options.figures is not None)
    if options.command == "file":
        names = ArrayNames(options.features, options.labels, options.domains)
        return theory.analyse_file(options.file, names, options.unseen, settings)
    tables = load_tables(options.places)
    return theory.analyse_sweeps(tables, options.candidate, options.sample, settings)
