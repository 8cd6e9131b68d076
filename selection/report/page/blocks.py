"""The blocks that make up a page. The template renders each by the name of its class."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from benchmark.store.naming import NO_TARGET
from selection.evaluation import Evaluation
from selection.evaluation.algorithms import name_with_averaging, underfit_runs
from selection.evaluation.comparison import pooled_rows
from selection.methods import ADAPTED
from selection.report.answer import Conclusion
from selection.report.figures.plates import Plate
from selection.report.grid import BLANK, UNDERFIT_MARK, Grid, format_spec, number_cell
from selection.report.naming import RunNames, full_domain_name

_VARIATIONS = {"V": "v_mean", "V (informative)": "v_informative", "V (max)": "v_max"}
_FIRST_ROWS = 15


@dataclass(frozen=True)
class Table:
    """A table on the page, with its filters and how much of it is shown at first."""

    grid: Grid
    filters: tuple[str, ...] = ()  # the columns whose values the reader can choose among
    first_rows: int | None = None  # Further rows are hidden until the reader presses a button.
    is_folded: bool = False

    def choices(self, column: str) -> list[str]:
        """Return the sorted values that the reader can filter a column by."""
        index = self.grid.header.index(column)
        cells = dict.fromkeys(row[index] for row in self.grid.rows)
        parts = (x for cell in cells for x in (cell.split(", ") if column == LISTED else [cell]))
        return sorted(set(parts) - {""}, key=lambda x: (not x.isdigit() or len(x), x.casefold()))


# The column whose cells list several values.
LISTED = "Picked by"


@dataclass(frozen=True)
class Text:
    text: str
    command: str = ""  # follows the text


@dataclass(frozen=True)
class Notes:
    title: str
    items: list[str]


@dataclass(frozen=True)
class Exhibit:
    """One wrongly predicted sample: its label, the prediction, and its image or text."""

    label: str
    answer: str
    remark: str
    image: bytes | None
    text: str = ""


@dataclass(frozen=True)
class Exhibits:
    """A gallery of wrongly predicted samples."""

    title: str
    remark: str
    items: list[Exhibit]


Block = Conclusion | Notes | Plate | Exhibits | Table | Text


@dataclass(frozen=True)
class Chapter:
    title: str
    blocks: list[Block]
    caution: str = ""


def listing(evaluation: Evaluation) -> Table:
    """Return the table of all candidates, with their scores and the rules that picked them."""
    rows = pd.concat([pool.sources for pool in evaluation.pools.values()])
    picked = defaultdict(list)
    for row in pooled_rows(evaluation):
        for cell in row.cells.values():
            if cell.pick:
                picked[cell.pick.run, cell.pick.candidate].append(row.method.label)

    def pairs(first: str, second: str) -> zip:
        return zip(rows[first].tolist(), rows[second].tolist(), strict=True)

    run_names, spec = RunNames(evaluation.table), format_spec(evaluation.metric)
    settings, labels = cache(run_names.own_settings), run_names.labels
    underfit = set(underfit_runs(evaluation.table).index)
    targets = {
        x: x if x == NO_TARGET else full_domain_name(evaluation.table.study, x)
        for x in evaluation.pools
    }
    on_target, on_validation = (
        np.concatenate(list(map(scores, evaluation.pools.values())))
        for scores in (evaluation.on_target, evaluation.on_validation)
    )
    names = {
        "Target": [targets[each] for each in rows["target"].tolist()],
        "Algorithm": [
            name_with_averaging(labels[x], y) for x, y in pairs("algorithm", "averaging")
        ],
    }
    figures = {
        "On validation": _figures(on_validation, spec),
        "On target": _figures(on_target, spec),
        **{title: _figures(rows[x], ".4f") for title, x in _VARIATIONS.items() if x in rows},
        "Seed": _figures(rows["seed"], "d"),
        "Step": _figures(rows["step"], "d"),
    }
    texts = {
        LISTED: [", ".join(picked.get(each, ())) for each in pairs("run", "candidate")],
        "Settings": [settings(*each) for each in pairs("algorithm", "hparams")],
        "Run": [run + UNDERFIT_MARK if run in underfit else run for run in rows["run"].tolist()],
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


def members(evaluation: Evaluation) -> Table:
    """Return the table of the members of each ensemble and soup.

    The adapted ensemble is left out, because it has the same members as the plain one.
    """
    run_names, rows = RunNames(evaluation.table), []
    outcomes = (cell for row in pooled_rows(evaluation) for cell in row.cells.values())
    for cell in (x for x in outcomes if x.n_members and x.method.name != ADAPTED):
        pool, weights = cell.members.pool, cell.members.weights
        if isinstance(soup_members := pool.first_value("soup_members"), str):
            pool = evaluation.pools[cell.target]
            pool = pool.where(
                np.isin(pool["run"] + "/" + pool["candidate"], json.loads(soup_members))
            )
            weights = np.full(len(pool), 1 / len(pool))
        rows += [
            [
                full_domain_name(evaluation.table.study, cell.target),
                cell.method.label,
                number_cell(weight, ".3f"),
                *map(str, (x.seed, x.step)),
                run_names.algorithm(x),
                run_names.own_settings(str(x.algorithm), str(x.hparams)),
                str(x.run),
            ]
            for x, weight in zip(pool.sources.itertuples(), weights, strict=True)
        ]
    header = ["Target", "Rule", "Weight", "Seed", "Step", "Algorithm", "Settings", "Run"]
    return Table(
        Grid("Members, across all seeds", header, "llrrrlll", [rows]),
        ("Target", "Rule"),
        _FIRST_ROWS,
    )


def _figures(values: Any, spec: str) -> list[str]:
    return [format(each, spec) if math.isfinite(each) else BLANK for each in values.tolist()]
