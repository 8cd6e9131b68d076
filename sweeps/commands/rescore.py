"""`shiftbed rescore`: score stored snapshots again, with no training.

To *score* a snapshot is to measure its features' variation and informativeness.
"""

import argparse

from benchmark.common.console import write_stdout
from benchmark.common.errors import UserError
from benchmark.common.files import user_path
from sweeps.commands.options import add_plugin_option


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Add this command's options to `parser`, and parse `words`, the command's arguments."""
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
    add("--distance", metavar="NAME", help="tv, wasserstein, jensen-shannon, or a plugin's")
    add(
        "--layer",
        metavar="NAME",
        help="features, stem, stage1 to stage4, logits or a module; it needs the weights and data",
    )
    add("settings", nargs="*", metavar="KEY=VALUE", help="dataset or data_dir, if they have moved")
    add_plugin_option(parser)
    add("--threads", type=int, metavar="N", help="default: all usable cores")
    return parser.parse_intermixed_args(words)


def run(options: argparse.Namespace) -> None:
    from selection.plugins import load_plugin
    from selection.rescoring import SETTINGS, rescore, scoring_settings_of, studies_in

    # `SETTINGS` names the settings for scoring, each of which has an option above.
    changes = {name: value for name in SETTINGS if (value := getattr(options, name)) is not None}
    if options.threads is not None and options.threads < 1:
        raise UserError("--threads must be at least 1.")
    if options.layer == "features":
        # The final features are stored under the layer name "".
        changes["layer"] = ""
    # A plugin is a user's Python module, which may add a distance.
    for plugin in options.plugin:
        load_plugin(plugin)
    for study in studies_in(options.folder):
        if layer := scoring_settings_of(study, changes).layer:
            from sweeps.layers import store_layer_snapshots  # Imported here, as it loads torch.

            # This runs each candidate again, to store a snapshot of that layer. `options.settings`
            # are the KEY=VALUE arguments, which say where the data is now.
            store_layer_snapshots(study, layer, options.settings)
        count = rescore(study, changes, options.threads)
        write_stdout(f"{study.path}: {count:,} candidate(s) scored\n")
