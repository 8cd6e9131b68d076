"""Scored files as text or JSON."""

import json
import math
from collections.abc import Sequence
from typing import Any

from benchmark.common.console import aligned, one_line
from selection.external.files.scored import ScoredFile
from selection.scoring import ScoringSettings, summarise

_VERSION = 1
_MOST_CELLS_SHOWN = 10
# Each figure's heading and format.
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
Record = dict[str, Any]


def record_of(file: ScoredFile) -> Record:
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
    known = [{key: _or_none(value) for key, value in record.items()} for record in records]
    content = known[0] if len(known) == 1 else {"files": known}
    whole = {"format_version": _VERSION, **settings, "warnings": warnings, **content}
    return json.dumps(whole, indent=1, allow_nan=False) + "\n"


def as_text(records: Sequence[Record], settings: Record) -> str:
    body = "\n".join(map(one_line, _details(records[0]))) if len(records) == 1 else _table(records)
    footer = f"Estimator: {settings['estimator']}."
    if len(records) > 1 and "criterion" in settings:
        footer += f" Criterion: {settings['criterion']}"
        if settings["r0"] is not None:
            origin = "estimated" if settings["r0_is_estimated"] else "given"
            footer += f", with r0 = {settings['r0']:.4g} ({origin})"
        footer += f". Best: {records[0]['file']}"
    return f"{body}\n\n{one_line(footer)}\n"


def _or_none(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _figure(record: Record, key: str) -> str:
    return "-" if _or_none(record[key]) is None else format(record[key], _COLUMNS[key][1])


def _details(record: Record) -> list[str]:
    skipped = record["skipped_cells"]
    lines = [
        f"{record['file']}: {record['n_samples']} samples, {record['n_features']} features, "
        f"{len(record['classes'])} classes, {len(record['domains'])} domains",
        "",
    ]
    for key in ("val_acc", "v_mean", "v_informative", "v_max", "i_mean"):
        if key in record:
            lines.append(f"{_COLUMNS[key][0]:<15}{_figure(record, key)}")
    threshold = ScoringSettings().informative_threshold
    lines.append(f"{'informative':<15}{record['n_informative']} feature(s) with I >= {threshold}")
    lines.append(f"{'skipped cells':<15}{len(skipped)}")
    for cell in skipped[:_MOST_CELLS_SHOWN]:
        lines.append(f"  domain {cell['domain']}, class {cell['label']}: {cell['size']} sample(s)")
    if len(skipped) > _MOST_CELLS_SHOWN:
        lines.append("  and more, which --json lists")
    return lines


def _table(records: Sequence[Record]) -> str:
    keys = [key for key in _COLUMNS if key in records[0]]
    rows = [[*(_figure(record, key) for key in keys), record["file"]] for record in records]
    return aligned([*(_COLUMNS[key][0] for key in keys), "file"], [rows], "r" * len(keys) + "l")
