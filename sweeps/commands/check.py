"""`shiftbed check`: report whether a saved model suits a site."""

import argparse

from benchmark.common.console import check_may_overwrite, write_file, write_stdout
from benchmark.common.files import user_path
from sweeps.commands.options import add_model_and_site, add_plugin_option, load_model_and_site


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = (
        "Say whether a model suits a site, from its folder alone: a verdict, an estimate, what "
        "differs, and the score on any labels that the site has. The exit status is 1 for "
        '"don\'t use".'
    )
    add_model_and_site(parser)
    parser.add_argument("--json", action="store_true", help="print what card.json holds")
    parser.add_argument(
        "--html", type=user_path, metavar="FILE", help="also write the card as a page"
    )
    add_plugin_option(parser)
    return parser.parse_args(words)


def run(options: argparse.Namespace) -> int:
    from selection.plugins import load_plugin
    from sweeps.deploy.card.verdict import DO_NOT_USE
    from sweeps.deploy.card.wording import as_html, as_json, as_text

    if options.html:
        check_may_overwrite(options.html, rb"<title>A model of ")
    for plugin in options.plugin:
        load_plugin(plugin)
    model, site = load_model_and_site(options)
    card = model.card(site, model.predict_site(site), may_quote=True)
    if options.html:
        write_file(options.html, as_html(card))
    write_stdout(as_json(card) if options.json else as_text(card, is_whole=True))
    return int(card.verdict == DO_NOT_USE)
