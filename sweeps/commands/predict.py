"""`shiftbed predict`: print a saved model's predictions for a site, as CSV."""

import argparse
from pathlib import Path

from benchmark.common.console import say, warn, write_stdout
from benchmark.common.errors import UserError
from benchmark.common.machine import keep_freed_memory
from sweeps.commands.options import add_force_option, add_model_and_site, load_model_and_site

_MOST_WARNINGS = 10


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = "Answer for images or a table's rows with a model folder, and print a CSV."
    add_model_and_site(parser)
    add = parser.add_argument
    add("--probabilities", action="store_true", help="add a column for every class")
    add(
        "--coverage",
        type=float,
        metavar="SHARE",
        help="add each row's likely classes, so that this share of sets holds the true one; for a "
        "number, that of its intervals (default: 0.9)",
    )
    add(
        "--precision",
        type=float,
        metavar="SHARE",
        help="give no class to rows below the confidence at which held-out sites reached this",
    )
    add_force_option(parser)
    return parser.parse_args(words)


def run(options: argparse.Namespace) -> None:
    from sweeps.deploy.deployed_model import check_readable
    from sweeps.deploy.model.prediction_csv import as_csv

    model, site = load_model_and_site(options, options.force)
    coverage_notes = model.kind.describe_coverage(options.coverage, options.precision)
    differences = model.differences(site)
    if not options.force:
        check_readable(differences, "add --force")
    overflow_note = [f"{len(differences) - _MOST_WARNINGS:,} more differ."] * (
        len(differences) > _MOST_WARNINGS
    )
    for warning in (*differences[:_MOST_WARNINGS], *overflow_note, *site.warnings):
        warn(str(warning))
    if differences:
        say("shiftbed check says whether the model still suits this site.")
    if site.noun == "image":
        keep_freed_memory()
    unreadable: dict[Path, str] = {}
    outputs = model.outputs_at_own_site(site, "add --force", on_unreadable=unreadable.__setitem__)
    answers = model.kind.answers(
        outputs, options.probabilities, options.coverage, options.precision
    )
    write_stdout(as_csv(site, answers, with_ids=True))
    for note in coverage_notes:
        say(note)
    if unreadable:
        lines = "".join(f"  {file}: {unreadable[file]}\n" for file in sorted(unreadable))
        raise UserError(
            f"{len(unreadable)} image file(s) can't be read, and have no class in the output:\n"
            f"{lines}Mend or remove them."
        )
