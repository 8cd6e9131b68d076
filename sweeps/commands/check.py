"""`shiftbed check`: report whether a saved model suits a site."""

import argparse

from benchmark.common.files import user_path
from sweeps.commands.options import add_model_and_site, add_plugin_option


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Declare the options, and parse `words`, the arguments after the subcommand's name."""
    parser.description = (
        "Check a saved model against a site. It prints a verdict, the estimated score, what "
        "differs from the training data, and the score on any labels that the site has. The exit "
        'status is 1 for "don\'t use".'
    )
    add_model_and_site(parser)
    parser.add_argument("--json", action="store_true", help="print what card.json holds")
    parser.add_argument(
        "--html", type=user_path, metavar="FILE", help="also write the card as a page"
    )
    add_plugin_option(parser)
    return parser.parse_args(words)


def run(options: argparse.Namespace) -> int:
    """Check the site, and return the exit status."""
    from sweeps.deploy.site_commands import check

    return check(options)
