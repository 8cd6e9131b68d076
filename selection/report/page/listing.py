"""The list of candidates as data, which the page's script sorts and shows a part of."""

import json
import math
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from selection.report.notes import algorithm_text
from selection.report.summary import Summary

_VARIATIONS = {"V": "v_mean", "V (informative)": "v_informative", "V (max)": "v_max"}


def listing(summary: Summary) -> dict[str, Any] | None:
    """`digits` is None for a column of text."""
    if not summary.pools:
        return None
    rows = pd.concat([pool.sources for pool in summary.pools.values()])
    picked = defaultdict(list)
    for row in summary.measured:
        for cell in row.cells.values():
            if cell.pick:
                picked[cell.pick.run, cell.pick.candidate].append(row.criterion.label)
    names = zip(rows["run"].tolist(), rows["candidate"].tolist(), strict=True)
    accuracies = np.concatenate(list(map(summary.judge.accuracies, summary.pools.values())))
    columns: list[tuple[str, int | None, Any]] = [
        ("Env", None, rows["target"]),
        ("Val acc", 2, 100 * rows["val_acc"]),
        ("Target acc", 2, accuracies),
        *((title, 4, rows[name]) for title, name in _VARIATIONS.items() if name in rows),
        ("Algorithm", None, _algorithms(summary, rows)),
        ("Seed", 0, rows["seed"]),
        ("Step", 0, rows["step"]),
        ("Picked by", None, [", ".join(picked.get(name, ())) for name in names]),
        ("Run", None, rows["run"]),
    ]
    written = [(title, digits, _values(values, digits)) for title, digits, values in columns]
    return {
        "columns": [
            {"title": title, "digits": digits, "values": values}
            for title, digits, values in written
            if any(value is not None for value in values)
        ]
    }


def _values(values: Any, digits: int | None) -> list[Any]:
    plain = pd.Series(values).tolist()
    if digits is None:
        return plain
    return [round(value, digits) if math.isfinite(value) else None for value in plain]


def _algorithms(summary: Summary, rows: pd.DataFrame) -> list[str]:
    columns = (rows[name].tolist() for name in ("algorithm", "averaging", "hparams"))
    keys = list(zip(*columns, strict=True))
    texts = {key: algorithm_text(summary, key[0], key[1], json.loads(key[2])) for key in set(keys)}
    return [texts[key] for key in keys]
