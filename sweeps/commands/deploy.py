"""`shiftbed deploy`."""

import argparse
import textwrap

from benchmark.common.console import say, write_stdout
from benchmark.common.files import user_path
from benchmark.common.machine import keep_freed_memory
from sweeps.commands.options import add_metric_option, add_site_options


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = (
        "Make a model for a new site from labelled ones. It tries backbones, ensembles and "
        "adaptation with each labelled site left out in turn, trains the best on all, and writes "
        "the model, its card and the new site's predictions. The same command resumes."
    )
    add = parser.add_argument
    add("dataset", metavar="DATASET", help="SITE/CLASS/IMAGE folders, a manifest or a table")
    add("output", type=user_path, metavar="MODEL_DIR", help="a new or empty folder")
    add("settings", nargs="*", metavar="KEY=VALUE", help="any setting of shiftbed sweep")
    add_site_options(parser, "adapt to and predict")
    add_metric_option(parser)
    add("--task", metavar="NAME", help="classification, for a label of many numbers that are codes")
    return parser.parse_intermixed_args(words)


def run(options: argparse.Namespace) -> None:
    from sweeps.deploying import Request, deploy

    keep_freed_memory()
    given = (options.dataset, options.output, options.site, options.metric, options.onnx)
    task = [f"task={options.task}"] if options.task else []
    if card := deploy(Request(*given, [*options.settings, *task])):
        wrapped = (textwrap.fill(each, 100, break_on_hyphens=False) for each in card)
        write_stdout("\n\n".join(wrapped) + "\n")
        say(f"The model and its card are in {options.output}")
