"""Options that several commands share."""

import argparse

from benchmark.common.files import user_path


def add_metric_option(parser: argparse.ArgumentParser) -> None:
    names = "accuracy (the default), balanced_accuracy, f1, f1_present, auroc or worst_group:COLUMN"
    parser.add_argument(
        "--metric", default="accuracy", metavar="NAME", help=f"chooses and measures: {names}"
    )


def add_site_options(parser: argparse.ArgumentParser, purpose: str) -> None:
    site = f"a folder, manifest or table to {purpose}; it needs no labels"
    parser.add_argument("--site", type=user_path, metavar="PATH", help=site)
    parser.add_argument("--onnx", action="store_true", help="also write model.onnx, and check it")


def add_choosing_options(parser: argparse.ArgumentParser) -> None:
    add_metric_option(parser)
    add = parser.add_argument
    add(
        "--members",
        type=int,
        metavar="N",
        help="the most in an ensemble (default: 5 for networks that see pixels, else 40)",
    )
    add("--pool", action="store_true", help="choose among all the studies of one data set")
    add(
        "--r0",
        type=float,
        metavar="X",
        help="the weight of variation against accuracy, both as fractions "
        "(default: estimated for each pool)",
    )
    add_plugin_option(parser)


def add_plugin_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file that registers your own rules, metrics or distances; repeatable",
    )


def add_encoding_option(parser: argparse.ArgumentParser) -> None:
    purpose = "of the site's table or manifest, where it is not UTF-8, such as cp1250"
    parser.add_argument("--encoding", default="", metavar="NAME", help=purpose)
