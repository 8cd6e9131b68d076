"""`shiftbed export`: choose among a sweep's candidates, and write a model of its own."""

import argparse
from pathlib import Path
from typing import Any

from benchmark.common.console import say, warn, write_stdout
from benchmark.common.errors import UserError
from benchmark.common.files import user_path
from sweeps.commands.options import add_choosing_options, add_site_options


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = (
        "Choose a candidate of a sweep, or an ensemble, and write it as a folder that predicts by "
        "itself: shiftbed predict OUTPUT IMAGES."
    )
    add = parser.add_argument
    add("runs", type=user_path, metavar="RUNS_DIR", help="a sweep's `out`, or one study in it")
    add("output", type=user_path, metavar="OUTPUT", help="a new or empty folder")
    add("--target", help="whose pool to choose from (default: none, else the only one)")
    add("--criterion", metavar="NAME", help="ensemble, or as in the report (default: variation)")
    add_choosing_options(parser)
    add_site_options(parser, "adapt the model to")
    add("--run", metavar="NAME", help="export this run, without choosing")
    add("--step", type=int, metavar="N", help="that run's candidate (default: its last)")
    add("--weights", type=user_path, metavar="FILE", help="for a probe swept with weights=FILE")
    return parser.parse_args(words)


def run(options: argparse.Namespace) -> None:
    from benchmark.data.columns import ColumnNames
    from benchmark.export.feeds import feed_of
    from benchmark.export.folder import check_free, write_export
    from benchmark.export.portable import ONNX, as_onnx
    from selection.criteria import OURS, load_plugin
    from selection.criteria.registry import find_way
    from selection.report.options import Options
    from sweeps import choosing
    from sweeps.exporting import exported, readable_samples, visit

    if options.run and (options.target or options.criterion or options.r0 is not None):
        raise UserError("--run names the model itself. Leave out --target, --criterion and --r0.")
    if options.step is not None and not options.run:
        raise UserError("--step picks among one run's candidates. Add --run NAME.")
    check_free(options.output)
    for plugin in options.plugin:
        load_plugin(plugin)
    criterion = find_way(options.criterion or OURS)
    if criterion.access == "inputs" and not options.site:
        raise UserError("An adapted model needs a site to adapt to. Add --site PATH.")

    if options.run:
        chosen, hints = choosing.by_name(options.runs, options.run, options.step), []
    else:
        settings = {name: vars(options)[name] for name in ("r0", "metric", "members", "pool")}
        summary = choosing.summary_of(options.runs, Options(**settings))
        chosen = choosing.by_criterion(summary, criterion.name, options.target)
        hints = choosing.better_ways(summary, criterion, is_adapted=bool(options.site))
    export = exported(chosen, options.weights, options.onnx)
    readable = []
    if options.site:
        site = feed_of(export.description["preprocessing"]).site(options.site, ColumnNames())
        readable = readable_samples(site)
        found = visit(chosen, export, site, adapt=True)
        export = found.export
        if skipped := len(site.samples) - len(readable):
            warn(f"{skipped:,} unreadable image(s) of the site are left out.")
        if found.declined:
            warn(f"The model is not adapted, as the site's {found.declined}.")
    extras = {ONNX: as_onnx(export, readable[:5])} if options.onnx else {}
    write_export(options.output, export, extras)
    write_stdout(_described(export.description, options.output))
    for hint in hints:
        say(hint)


def _described(description: dict[str, Any], output: Path) -> str:
    provenance = description["provenance"]
    how = provenance["selection"]
    if members := description.get("members"):
        lines = [f"Exported an ensemble of {len(members)} to {output}"]
    else:
        lines = [f"Exported {provenance['run']}, step {provenance['step']}, to {output}"]
    if how["criterion"]:
        weight = "" if how["r0"] is None else f", with r0 = {how['r0']:.4g}"
        lines.append(f"Chosen by {how['criterion']} among {how['pool_size']} candidates{weight}")
        lines += [f"  {name}: {value:.2f}" for name, value in how["figures"].items()]
    if adapted := description.get("adapted"):
        lines.append(f"Adapted to {adapted['n_inputs']:,} samples of {adapted['site']}")
    elif how.get("metric", "accuracy") == "accuracy":
        for domain, figures in description["recorded"].items():
            is_unseen = domain in map(description["config"].get, ("target", "held_out"))
            key, part = (
                ("acc", "the whole unseen domain") if is_unseen else ("val_acc", "validation")
            )
            lines.append(f"  {domain}: {figures[key]:.2%} on {part}")
    return "\n".join(lines) + "\n"
