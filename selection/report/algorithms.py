"""Results for each algorithm: DomainBed's algorithm × target tables, and a published recipe's."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmark.store.candidates import NO_TARGET, Study
from selection import published
from selection.criteria import Criterion, Pool, Settings
from selection.criteria.builtin import DOMAINBED_CRITERIA
from selection.pools import Judge
from selection.statistics import Estimate, estimate, over_seeds


@dataclass(frozen=True)
class AlgorithmRow:
    algorithm: str  # with its averaging, as in "ERM+swad"
    cells: dict[str, Estimate]  # over seeds, for the targets that have a pick
    average: float | None  # of the cells' means; None unless every domain has one
    average_over_seeds: Estimate | None  # None unless all cells also have the same seeds


@dataclass(frozen=True)
class AlgorithmTable:
    criterion: Criterion
    rows: list[AlgorithmRow]


@dataclass(frozen=True)
class RecipeRow:
    """Runs at a published recipe, at their last step: nothing is selected."""

    algorithm: str
    hparams: dict[str, object]
    accuracy: Estimate


def algorithm_tables(
    pools: Mapping[str, Pool], criteria: Sequence[Criterion], study: Study, settings: Settings
) -> list[AlgorithmTable]:
    """One choice for each seed, algorithm and target."""
    parts: dict[tuple[str, str], dict[tuple[int, str], Pool]] = defaultdict(dict)
    for target, pool in pools.items():
        if target != NO_TARGET:
            keys = ["algorithm", "averaging", "seed"]
            for (algorithm, averaging, seed), rows in pool.sources.groupby(keys).indices.items():
                parts[algorithm, averaging][seed, target] = pool.take(rows)
    names = sorted(parts, key=lambda name: (name[0] != "ERM", name[0], name[1] != "none", name[1]))
    return [
        AlgorithmTable(
            criterion,
            [_row(variant_name(*name), parts[name], criterion, study, settings) for name in names],
        )
        for criterion in criteria
        if parts
    ]


def variant_name(algorithm: str, averaging: str) -> str:
    return algorithm if averaging == "none" else f"{algorithm}+{averaging}"


def _row(
    name: str,
    pools: Mapping[tuple[int, str], Pool],
    criterion: Criterion,
    study: Study,
    settings: Settings,
) -> AlgorithmRow:
    seeds, targets = sorted({seed for seed, _ in pools}), study.short_names
    judge, figures = Judge(study.reported_split), np.full((len(seeds), len(targets)), math.nan)
    for (seed, target), pool in pools.items():
        if criterion.name in DOMAINBED_CRITERIA:
            pool = pool.with_domainbed_ties()
        figures[seeds.index(seed), targets.index(target)] = judge.accuracy(
            pool, criterion, settings
        )
    found = zip(targets, map(estimate, figures.T), strict=True)
    cells = {target: cell for target, cell in found if cell}
    if len(cells) < len(targets):
        return AlgorithmRow(name, cells, None, None)
    overall = over_seeds(figures)
    has_same_seeds = overall is not None and all(cell.n == overall.n for cell in cells.values())
    average = math.fsum(cell.mean for cell in cells.values()) / len(cells)
    return AlgorithmRow(name, cells, average, overall if has_same_seeds else None)


def recipe_rows(pools: Mapping[str, Pool], study: Study) -> list[RecipeRow]:
    """ERM and IRM on ColoredMNIST, trained on full batches as Arjovsky et al. do."""
    if study.dataset != published.COLORED_MNIST or published.COLORED_TARGET not in pools:
        return []
    pool = pools[published.COLORED_TARGET]
    rows = pool.sources.assign(accuracy=Judge(study.reported_split).accuracies(pool))
    rows = rows[rows["is_last"] & (rows["averaging"] == "none")]
    return [
        RecipeRow(algorithm, hparams, accuracy)
        for (algorithm, text), runs in rows.groupby(["algorithm", "hparams"])
        if algorithm in ("ERM", "IRM")
        and (hparams := json.loads(text)).get("batch_size") == 0
        and (accuracy := _over_seeds(runs))
    ]


def _over_seeds(runs: pd.DataFrame) -> Estimate | None:
    return estimate(runs.groupby("seed")["accuracy"].mean())
