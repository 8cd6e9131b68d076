"""The list of all candidates."""

import json
import math
from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from benchmark.store.candidates import NO_TARGET
from selection.report.grid import BLANK, Grid
from selection.report.naming import variant
from selection.report.notes import searched_text
from selection.report.page.blocks import LISTED, Table
from selection.report.rankings import UNDERFIT_MARK
from selection.report.summary import Summary

_VARIATIONS = {"V": "v_mean", "V (informative)": "v_informative", "V (max)": "v_max"}
_FIRST_ROWS = 15


def listing(summary: Summary) -> Table:
    rows = pd.concat([pool.sources for pool in summary.pools.values()])
    picked = defaultdict(list)
    for row in summary.measured:
        for cell in row.cells.values():
            if cell.pick:
                picked[cell.pick.run, cell.pick.candidate].append(row.criterion.label)

    def pairs(first: str, second: str) -> zip:
        return zip(rows[first].tolist(), rows[second].tolist(), strict=True)

    @cache
    def settings(algorithm: str, hparams: str) -> str:
        return searched_text(summary, algorithm, json.loads(hparams))

    labels, underfit = summary.algorithm_labels, set(summary.underfit.index)
    targets = {x: x if x == NO_TARGET else summary.spelt_out(x) for x in summary.pools}
    accuracies = np.concatenate(list(map(summary.judge.accuracies, summary.pools.values())))
    names = {
        "Target": [targets[each] for each in rows["target"].tolist()],
        "Algorithm": [variant(labels[x], y) for x, y in pairs("algorithm", "averaging")],
    }
    figures = {
        "On validation": _figures(100 * rows["val_acc"], ".2f"),
        "On target": _figures(accuracies, ".2f"),
        **{title: _figures(rows[x], ".4f") for title, x in _VARIATIONS.items() if x in rows},
        "Seed": _figures(rows["seed"], "d"),
        "Step": _figures(rows["step"], "d"),
    }
    texts = {
        LISTED: [", ".join(picked.get(each, ())) for each in pairs("run", "candidate")],
        "Settings": [settings(*each) for each in pairs("algorithm", "hparams")],
        "Run": [run + UNDERFIT_MARK * (run in underfit) for run in rows["run"].tolist()],
    }
    columns = {
        x: cells for x, cells in (names | figures | texts).items() if set(cells) - {"", BLANK}
    }
    grid = Grid(
        "All candidates",
        list(columns),
        "".join("r" if title in figures else "l" for title in columns),
        [[list(row) for row in zip(*columns.values(), strict=True)]],
        "A candidate is one checkpoint of one run.",
    )
    filters = tuple(x for x in ("Target", "Algorithm", "Seed", LISTED) if x in columns)
    return Table(grid, filters, _FIRST_ROWS)


def _figures(values: Any, spec: str) -> list[str]:
    return [format(each, spec) if math.isfinite(each) else BLANK for each in values.tolist()]
