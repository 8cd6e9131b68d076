"""Results for each algorithm: DomainBed's algorithm × target tables, and a published recipe's."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from benchmark.store.candidates import NO_TARGET, Study
from selection import published
from selection.comparison import SeedPools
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
    pools: Mapping[str, Pool], criteria: Sequence[Criterion], judge: Judge, settings: Settings
) -> list[AlgorithmTable]:
    """One choice for each seed, algorithm and target."""
    parts: dict[tuple[str, str], dict[str, Pool]] = defaultdict(dict)
    for target, pool in pools.items():
        if target != NO_TARGET:
            for name, rows in pool.sources.groupby(["algorithm", "averaging"]).indices.items():
                parts[name][target] = pool.take(rows)
    names = sorted(parts, key=lambda name: (name[0] != "ERM", name[0], name[1] != "none", name[1]))
    study = judge.table.study

    @cache
    def seed_pools(name: tuple[str, str], has_domainbed_ties: bool) -> SeedPools:
        found = parts[name]
        if has_domainbed_ties:
            found = {target: pool.with_domainbed_ties() for target, pool in found.items()}
        return SeedPools(found, judge, settings)

    def row(name: tuple[str, str], criterion: Criterion) -> AlgorithmRow:
        within_seeds = seed_pools(name, criterion.name in DOMAINBED_CRITERIA)
        figures = within_seeds.accuracies(criterion, settings)
        return _row(*name, within_seeds.by_target(figures), over_seeds(figures), study)

    return [AlgorithmTable(each, [row(name, each) for name in names]) for each in criteria if parts]


def _row(
    algorithm: str,
    averaging: str,
    cells: dict[str, Estimate],
    overall: Estimate | None,
    study: Study,
) -> AlgorithmRow:
    name = algorithm if averaging == "none" else f"{algorithm}+{averaging}"
    if len(cells) < len(study.short_names):
        return AlgorithmRow(name, cells, None, None)
    has_same_seeds = overall is not None and all(cell.n == overall.n for cell in cells.values())
    average = math.fsum(cell.mean for cell in cells.values()) / len(cells)
    return AlgorithmRow(name, cells, average, overall if has_same_seeds else None)


def recipe_rows(pools: Mapping[str, Pool], judge: Judge) -> list[RecipeRow]:
    """ERM and IRM on ColoredMNIST, trained on full batches as Arjovsky et al. do."""
    if (
        judge.table.study.dataset != published.COLORED_MNIST
        or published.COLORED_TARGET not in pools
    ):
        return []
    pool = pools[published.COLORED_TARGET]
    rows = pool.sources.assign(accuracy=judge.accuracies(pool))
    rows = rows[rows["is_last"] & (rows["averaging"] == "none")]
    return [
        RecipeRow(algorithm, hparams, accuracy)
        for (algorithm, text), runs in rows.groupby(["algorithm", "hparams"])
        if algorithm in ("ERM", "IRM")
        and (hparams := json.loads(text)).get("batch_size") == 0
        and (accuracy := estimate(runs.groupby("seed")["accuracy"].mean()))
    ]
