"""`shiftbed score`: measure and rank the features of models that were trained elsewhere."""

import argparse
from collections.abc import Sequence
from typing import Any

from benchmark.common.errors import UserError
from benchmark.common.files import user_path


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Add the command's options to the parser, and parse `words`, its command-line arguments."""
    parser.description = (
        "Measure how much a model's features vary across the source domains. Given "
        "several models' files and their validation accuracies, rank them."
    )
    parser.epilog = "example: shiftbed score a.npz b.npz c.npz --val-acc 0.95 0.94 0.91"
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=user_path,
        metavar="FILE",
        help="one model's features, labels and domains, as npz, safetensors, Parquet, CSV or TSV",
    )
    add(
        "--val-acc",
        nargs="+",
        action="extend",
        metavar="ACC",
        help="each file's validation accuracy, in order: 0.93, 93 or 93%%",
    )
    add(
        "--criterion",
        metavar="NAME",
        help="variation (the default), variation-informative, variation-max or val",
    )
    add(
        "--r0",
        type=float,
        metavar="X",
        help="the weight of variation against accuracy, both as fractions (default: estimated)",
    )
    add(
        "--estimator",
        choices=["per-feature", "paper"],
        default="per-feature",
        help="default: per-feature; sweeps select with paper",
    )
    add(
        "--min-cell-size",
        type=int,
        default=5,
        metavar="N",
        help="skip a class in a domain that has fewer samples of it (default: 5)",
    )
    add(
        "--features",
        metavar="NAME",
        help="the features' array, or their columns: names or patterns, such as 'f*,size'",
    )
    add("--labels", metavar="NAME", help="the labels' array or column")
    add("--domains", metavar="NAME", help="the domains' array or column")
    add("--json", action="store_true", help="print JSON, with V and I for each feature")
    return parser.parse_intermixed_args(words)


def run(options: argparse.Namespace) -> None:
    from benchmark.common.console import one_line, say, write_stdout
    from benchmark.common.errors import UserError
    from selection.criteria import Settings
    from selection.external.feature_files import ArrayNames
    from selection.external.ranking import rank, usable_criterion
    from selection.external.scored_files import (
        as_json,
        as_text,
        results_as_dict,
        score_file,
        warn_of_different_samples,
    )

    criterion = usable_criterion(options.criterion or "variation")
    # If r0 is None, the ranking estimates it from the models.
    ranking_settings = Settings(r0=options.r0)
    accuracies: list[float] = []
    warnings: list[str] = []
    if options.val_acc:
        accuracies, warnings = read_accuracies(options.val_acc, len(options.files))
    elif options.criterion or options.r0 is not None:
        raise UserError("--criterion and --r0 apply only to a ranking. Add --val-acc.")
    elif len(options.files) > 1:
        warnings.append("These files are not ranked. To rank them, add --val-acc.")

    array_names = ArrayNames(options.features, options.labels, options.domains)
    scored = [
        score_file(path, array_names, options.estimator, options.min_cell_size)
        for path in options.files
    ]
    warnings += [f"{file.name}: {note}" for file in scored for note in file.notes]
    warnings += warn_of_different_samples(scored)
    # A record is one file's results: its variation, informativeness, classes and so on.
    records = [results_as_dict(file) for file in scored]
    settings: dict[str, Any] = {key: vars(options)[key] for key in ("estimator", "min_cell_size")}
    if accuracies:
        records = [{**each, "val_acc": acc} for each, acc in zip(records, accuracies, strict=True)]
        ranking = rank(records, criterion, ranking_settings)
        records = [
            # The score is the criterion's. The rows come best first, indexed by file.
            {"rank": place, "score": float(score), **records[index]}
            for place, (index, score) in enumerate(ranking.rows["score"].items(), 1)
        ]
        settings.update(
            criterion=criterion.name, r0=ranking.r0, r0_is_estimated=ranking_settings.r0 is None
        )
        warnings += ranking.warnings
    for warning in warnings:
        say(f"note: {one_line(warning)}")
    write_stdout(
        as_json(records, settings, warnings) if options.json else as_text(records, settings)
    )


def read_accuracies(words: Sequence[str], n_files: int) -> tuple[list[float], list[str]]:
    """Parse --val-acc, and return fractions, with a note if percent had to be inferred."""
    texts = [part.strip() for word in words for part in word.split(",") if part.strip()]
    values = [_parse_accuracy(text) for text in texts]
    if len(values) != n_files:
        raise UserError(
            f"--val-acc has {len(values)} value(s) for {n_files} file(s). Give one for each file, "
            "in the same order, with a point for decimals."
        )
    is_percent = [text.endswith("%") or x > 1 for text, x in zip(texts, values, strict=True)]
    if not any(is_percent):
        return values, []
    for text, value, percent in zip(texts, values, is_percent, strict=True):
        if value and not percent:
            raise UserError(
                f"--val-acc has percentages, and {text} could be a fraction. Give all as "
                "fractions, or put % after each."
            )
    is_inferred = not all(text.endswith("%") for text in texts)
    note = f"Reading --val-acc as percent: {' '.join(f'{value:g}%' for value in values)}."
    return [value / 100 for value in values], [note] if is_inferred else []


def _parse_accuracy(text: str) -> float:
    """Return the number in `text`, which must be from 0 to 100 and may end in "%"."""
    try:
        if 0 <= (value := float(text.removesuffix("%"))) <= 100:
            return value
    except ValueError:
        pass
    raise UserError(
        f"'{text}' is not an accuracy. Name the files first, then --val-acc with fractions (0.93) "
        "or percentages (93%)."
    )
