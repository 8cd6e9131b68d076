"""Measuring files of features, and formatting the results and warnings as text or JSON."""

import json
import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark.common.console import format_text_table, one_line
from benchmark.common.errors import UserError
from selection.external.feature_files import ArrayNames, quote_first_few, read_samples
from selection.scoring import ScoringSettings, summarise
from selection.variation import Measurement, measure

_FORMAT_VERSION = 1
_MAX_CELLS_SHOWN = 10
# Each column's heading and number format. "score" is the criterion's. "v_informative" is the mean V
# of the features whose I reaches a threshold. A skipped cell has too few samples to count.
_COLUMNS = {
    "rank": ("rank", "d"),
    "score": ("score", ".4f"),
    "val_acc": ("accuracy", ".2%"),
    "v_mean": ("V mean", ".4f"),
    "v_informative": ("V informative", ".4f"),
    "v_max": ("V max", ".4f"),
    "i_mean": ("I mean", ".4f"),
    "n_features": ("features", "d"),
    "n_samples": ("samples", "d"),
    "n_skipped_cells": ("skipped cells", "d"),
}
Record = dict[str, Any]  # one file's results, or the settings that all files were scored with


@dataclass(frozen=True, eq=False)
class ScoredFile:
    """One file's measurements. The features are not kept, so any number of files fit in memory."""

    name: str
    measurement: Measurement
    feature_names: list[str] | None
    cell_sizes: Counter[tuple[str, str]]  # by (domain, label)
    ids: frozenset[str] | None  # the samples' ids, if the file has any
    notes: list[str]  # warnings about the file

    @property
    def domains(self) -> list[str]:
        return sorted({domain for domain, _ in self.cell_sizes})

    @property
    def classes(self) -> list[str]:
        return sorted({label for _, label in self.cell_sizes})


def score_file(path: Path, names: ArrayNames, estimator: str, min_cell_size: int) -> ScoredFile:
    """Read a file of features, and measure their variation and informativeness.

    `names` says which of the file's arrays or columns hold the features, labels and domains.
    """
    try:
        samples = read_samples(path, names)
        features = samples.features
        if samples.feature_names:  # A DataFrame lets error messages name the column.
            features = pd.DataFrame(features, columns=samples.feature_names, copy=False)
        labels = samples.labels
        domains = samples.domains
        measurement = measure(features, labels, domains, estimator, min_cell_size=min_cell_size)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    sizes = Counter(zip(map(str, domains.tolist()), map(str, labels.tolist()), strict=True))
    ids = None if samples.ids is None else frozenset(samples.ids.tolist())
    scored = ScoredFile(str(path), measurement, samples.feature_names, sizes, ids, samples.notes)
    scored.notes.extend(
        _warn_of_similar_names(scored.domains) + _warn_of_similar_names(scored.classes)
    )
    return scored


def _warn_of_similar_names(names: list[str]) -> list[str]:
    """Warn of names that differ only in case, spacing, Unicode form or a final "." or ".0"."""
    groups = defaultdict(list)
    for name in names:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
        groups[plain.removesuffix(".0").rstrip(".")].append(name)
    return [
        f"{quote_first_few(group)} count as different. If they are the same, spell them alike."
        for group in groups.values()
        if len(group) > 1
    ]


def warn_of_different_samples(files: Sequence[ScoredFile]) -> list[str]:
    """Return a warning if the files do not all hold the same samples."""
    first = files[0]
    others = [each.name for each in files[1:] if not _same_samples(first, each)]
    if not others:
        return []
    return [
        f"{first.name} holds other samples than {', '.join(others)}. V rises as cells shrink and "
        "depends on the domains, so compare models on the same samples."
    ]


def _same_samples(one: ScoredFile, other: ScoredFile) -> bool:
    if one.ids is not None and other.ids is not None and one.ids != other.ids:
        return False
    # One file may number the classes and domains that another names.
    if _is_numbered(one) != _is_numbered(other):
        return sorted(one.cell_sizes.values()) == sorted(other.cell_sizes.values())
    return one.cell_sizes == other.cell_sizes


def _is_numbered(file: ScoredFile) -> list[bool]:
    """Return whether the domains, and whether the classes, are all named by numbers."""
    return [all(map(str.isdigit, names)) for names in (file.domains, file.classes)]


def results_as_dict(file: ScoredFile) -> Record:
    """Return a file's results as the dict that `as_json` and `as_text` take."""
    measurement = file.measurement
    return {
        "file": file.name,
        "n_samples": file.cell_sizes.total(),
        "domains": file.domains,
        "classes": file.classes,
        **summarise(measurement),
        "skipped_cells": [
            {"domain": str(domain), "label": str(label), "size": size}
            for domain, label, size in measurement.skipped_cells
        ],
        "feature_names": file.feature_names,
        "variation": measurement.variation.tolist(),
        "informativeness": measurement.informativeness.tolist(),
    }


def as_json(records: Sequence[Record], settings: Record, warnings: list[str]) -> str:
    without_nans = [
        {key: _none_if_nan(value) for key, value in record.items()} for record in records
    ]
    content = without_nans[0] if len(without_nans) == 1 else {"files": without_nans}
    document = {"format_version": _FORMAT_VERSION, **settings, "warnings": warnings, **content}
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def as_text(records: Sequence[Record], settings: Record) -> str:
    """Format the details of one file, or a table that compares several."""
    body = (
        "\n".join(map(one_line, _format_details(records[0])))
        if len(records) == 1
        else _format_table(records)
    )
    footer = f"Estimator: {settings['estimator']}."
    if len(records) > 1 and "criterion" in settings:
        footer += f" Criterion: {settings['criterion']}"
        if settings["r0"] is not None:
            origin = "estimated" if settings["r0_is_estimated"] else "given"
            footer += f", with r0 = {settings['r0']:.4g} ({origin})"
        footer += f". Best: {records[0]['file']}"
    return f"{body}\n\n{one_line(footer)}\n"


def _none_if_nan(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _format_number(record: Record, key: str) -> str:
    return "-" if _none_if_nan(record[key]) is None else format(record[key], _COLUMNS[key][1])


def _format_details(record: Record) -> list[str]:
    skipped = record["skipped_cells"]
    lines = [
        f"{record['file']}: {record['n_samples']} samples, {record['n_features']} features, "
        f"{len(record['classes'])} classes, {len(record['domains'])} domains",
        "",
    ]
    for key in ("val_acc", "v_mean", "v_informative", "v_max", "i_mean"):
        if key in record:
            lines.append(f"{_COLUMNS[key][0]:<15}{_format_number(record, key)}")
    threshold = ScoringSettings().informative_threshold
    lines.append(f"{'informative':<15}{record['n_informative']} feature(s) with I >= {threshold}")
    lines.append(f"{'skipped cells':<15}{len(skipped)}")
    for cell in skipped[:_MAX_CELLS_SHOWN]:
        lines.append(f"  domain {cell['domain']}, class {cell['label']}: {cell['size']} sample(s)")
    if len(skipped) > _MAX_CELLS_SHOWN:
        lines.append("  and more, which --json lists")
    return lines


def _format_table(records: Sequence[Record]) -> str:
    keys = [key for key in _COLUMNS if key in records[0]]
    rows = [[*(_format_number(record, key) for key in keys), record["file"]] for record in records]
    return format_text_table(
        [*(_COLUMNS[key][0] for key in keys), "file"], [rows], "r" * len(keys) + "l"
    )
