"""The long tables that list every candidate, and the members of every ensemble.

A *rule* is a selection method. `pooled_rows` gives a row for each, whose `cells` are its outcomes
by target, chosen from all seeds together. A pool's `sources` are its candidates' rows without the
target's results.
"""

import math
from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from benchmark.store.naming import NO_TARGET
from selection.evaluation import Evaluation
from selection.evaluation.algorithms import name_with_averaging, underfit_runs
from selection.evaluation.comparison import pooled_rows
from selection.methods import ADAPTED
from selection.report.blocks import Table
from selection.report.cells import BLANK, UNDERFIT_MARK, format_spec, number_cell
from selection.report.naming import RunNames, full_domain_name

# These are V's mean over all features, its mean over the informative ones, and its maximum.
_VARIATIONS = {"V": "v_mean", "V (informative)": "v_informative", "V (max)": "v_max"}
_PICKED_BY = "Picked by"
_FIRST_ROWS = 15  # A page shows only so many until the reader asks for the rest.


def candidates_table(evaluation: Evaluation) -> Table:
    """Return the table of all candidates, with their scores and the rules that picked them."""
    rows = pd.concat([pool.sources for pool in evaluation.pools.values()])
    methods_by_pick = defaultdict(list)
    for row in pooled_rows(evaluation):
        for cell in row.cells.values():
            if cell.pick:
                methods_by_pick[cell.pick.run, cell.pick.candidate].append(row.method.label)

    def pairs(first: str, second: str) -> zip:
        return zip(rows[first].tolist(), rows[second].tolist(), strict=True)

    run_names = RunNames(evaluation.table)
    score_format = format_spec(evaluation.metric)
    varying_hparams = cache(run_names.own_settings)
    underfit = set(underfit_runs(evaluation.table).index)  # runs that fail to fit their sources
    targets = {
        x: x if x == NO_TARGET else full_domain_name(evaluation.table.study, x)
        for x in evaluation.pools
    }
    on_target = np.concatenate([evaluation.on_target(x) for x in evaluation.pools.values()])
    on_validation = np.concatenate([evaluation.on_validation(x) for x in evaluation.pools.values()])
    names = {
        "Target": [targets[each] for each in rows["target"].tolist()],
        "Algorithm": [
            name_with_averaging(run_names.labels[algorithm], averaging)
            for algorithm, averaging in pairs("algorithm", "averaging")
        ],
    }
    numbers = {
        "On validation": _format_numbers(on_validation, score_format),
        "On target": _format_numbers(on_target, score_format),
        **{title: _format_numbers(rows[x], ".4f") for title, x in _VARIATIONS.items() if x in rows},
        "Seed": _format_numbers(rows["seed"], "d"),
        "Step": _format_numbers(rows["step"], "d"),
    }
    texts = {
        _PICKED_BY: [
            ", ".join(methods_by_pick.get(each, ())) for each in pairs("run", "candidate")
        ],
        "Settings": [varying_hparams(*each) for each in pairs("algorithm", "hparams")],
        "Run": [run + UNDERFIT_MARK if run in underfit else run for run in rows["run"].tolist()],
    }
    columns = {
        x: cells for x, cells in (names | numbers | texts).items() if set(cells) - {"", BLANK}
    }
    return Table(
        "All candidates",
        list(columns),
        "".join("r" if title in numbers else "l" for title in columns),
        [[list(row) for row in zip(*columns.values(), strict=True)]],
        "A candidate is one checkpoint of one run.",
        filters=tuple(x for x in ("Target", "Algorithm", "Seed", _PICKED_BY) if x in columns),
        list_column=_PICKED_BY,  # Its cells list several values, each of which can be filtered by.
        first_rows=_FIRST_ROWS,
    )


def members_table(evaluation: Evaluation) -> Table:
    """Return the table of the members of each method that combines several candidates.

    The adapted ensemble is left out, because it has the same members as the plain one.
    """
    run_names = RunNames(evaluation.table)
    rows = []
    outcomes = (outcome for row in pooled_rows(evaluation) for outcome in row.cells.values())
    for outcome in (x for x in outcomes if x.n_members and x.method.name != ADAPTED):
        # For a soup, these are the checkpoints whose weights it averages.
        members = outcome.method.trained_members(outcome.members, evaluation.pools[outcome.target])
        rows += [
            [
                full_domain_name(evaluation.table.study, outcome.target),
                outcome.method.label,
                number_cell(weight, ".3f"),
                *map(str, (x.seed, x.step)),
                run_names.algorithm(x),
                run_names.own_settings(str(x.algorithm), str(x.hparams)),
                str(x.run),
            ]
            for x, weight in zip(members.pool.sources.itertuples(), members.weights, strict=True)
        ]
    header = ["Target", "Rule", "Weight", "Seed", "Step", "Algorithm", "Settings", "Run"]
    return Table(
        "Members, across all seeds",
        header,
        "llrrrlll",
        [rows],
        filters=("Target", "Rule"),
        first_rows=_FIRST_ROWS,
    )


def _format_numbers(values: Any, spec: str) -> list[str]:
    return [format(each, spec) if math.isfinite(each) else BLANK for each in values.tolist()]
