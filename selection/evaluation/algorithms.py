"""Results for each algorithm: by target domain, as in DomainBed, and across data sets.

`evaluation.sites` are the targets that have candidates, and `evaluation.targets` are all the
domains that could be held out. An `Estimate` is a mean with its confidence interval. A run's
*averaging* is how it averages its weights over steps, such as "swad", or else "none".
"""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from statistics import fmean
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from benchmark.store.candidates import CandidateTable
from selection import published
from selection.criteria import RANDOM, Pool
from selection.criteria.builtin import DOMAINBED_CRITERIA
from selection.evaluation.outcomes import Evaluation
from selection.methods import Method
from selection.statistics import Estimate, estimate

DEFAULT_BASELINE = "ERM"  # empirical risk minimisation, which is plain training
# An underfit run trails the best run's accuracy by more than this, or beats chance by less.
UNDERFIT_MARGIN = 0.1
Row = TypeVar("Row", "AlgorithmRow", "CrossDatasetRow")


@dataclass(frozen=True)
class Average:
    """A score averaged over seeds, on one target or over several targets or data sets."""

    mean: float
    by_seed: dict[int, float]  # for the seeds that all its parts have
    is_even: bool = True  # True if all its parts have exactly the same seeds.

    @classmethod
    def of(cls, parts: Sequence["Average | None"]) -> "Average | None":
        """Return the mean of the parts, or None if one is missing.

        A mean of the remaining parts would measure something else.
        """
        known = [part for part in parts if part]
        if not known or len(known) < len(parts):
            return None
        seeds = [seed for seed in known[0].by_seed if all(seed in other.by_seed for other in known)]
        return cls(
            fmean(part.mean for part in known),
            {seed: fmean(part.by_seed[seed] for part in known) for seed in seeds},
            all(part.is_even and len(part.by_seed) == len(seeds) for part in known),
        )

    @property
    def over_seeds(self) -> Estimate | None:
        """The mean with its interval over seeds, or None if the parts' seeds differ."""
        return estimate(self.by_seed.values()) if self.is_even else None


def paired_gain(
    average: Average | None, baseline: Average | None, sign: int, among: int
) -> Estimate | None:
    """Return the gain over the baseline, paired on the seeds that both have.

    The interval is widened for `among` simultaneous comparisons. The result is None for the
    baseline itself, and if either average is missing. `sign` is -1 if lower scores are better.
    """
    if average is None or baseline is None or average is baseline:
        return None
    baseline_scores = baseline.by_seed
    gains = (
        sign * (score - baseline_scores[seed])
        for seed, score in average.by_seed.items()
        if seed in baseline_scores
    )
    return estimate(gains, among=among)


@dataclass(frozen=True)
class AlgorithmRow:
    """One algorithm's results in one study, with models chosen by one selection method."""

    algorithm: str  # with its averaging, as in "ERM+swad"
    cells: dict[str, Estimate]  # over seeds, for the targets that have a pick
    average: float | None  # the mean of the cells; None unless every domain has a cell
    average_over_seeds: Estimate | None  # None unless all cells also have the same seeds
    label: str  # the name that reports show
    overall: Average | None  # over the targets that the study planned
    difference: Estimate | None  # the gain of `overall` over the baseline algorithm
    differences: dict[str, Estimate | None]  # the same for each target
    underfit: dict[str, int]  # by target: the seeds whose pick fails to fit its sources
    runs: list[str] = field(repr=False)  # the runs that were picked


@dataclass(frozen=True)
class AlgorithmTable(Generic[Row]):
    """The results of all algorithms under one selection method."""

    method: Method
    rows: list[Row]
    baseline: str | None  # the baseline algorithm's label; None if the study lacks it


@dataclass(frozen=True)
class RecipeRow:
    """The last-step accuracy of runs that follow a published recipe, with no model selection."""

    algorithm: str
    hparams: dict[str, object]
    accuracy: Estimate


def name_with_averaging(algorithm: str, averaging: str) -> str:
    """Return the algorithm's name with its weight averaging, such as "ERM+swad"."""
    return algorithm if averaging == "none" else f"{algorithm}+{averaging}"


def algorithm_labels(names: Iterable[str]) -> dict[str, str]:
    """Return a label for each algorithm: its name without the module, unless that is ambiguous."""
    bare = {name: re.split("[.:]", name)[-1] for name in names}
    counts = Counter(bare.values())
    return {name: label if counts[label] == 1 else name for name, label in bare.items()}


def by_algorithm(
    evaluation: Evaluation, only: Collection[str] | None = None
) -> list[AlgorithmTable]:
    """Return a table of the algorithms for each selection method that picks a single model.

    The method picks once for each seed, algorithm and target. `only` names the methods to keep.
    """
    if not evaluation.sites:
        return []
    rows = evaluation.table.selectable_rows
    rows = rows[rows["target"].isin(evaluation.sites)]
    variants = {*zip(rows["algorithm"], rows["averaging"], strict=True)}
    keys = sorted(variants, key=lambda key: (key[0] != "ERM", key[0], key[1] != "none", key[1]))
    short_labels = algorithm_labels(algorithm for algorithm, _ in keys)
    labels = {
        name_with_averaging(*key): name_with_averaging(short_labels[key[0]], key[1]) for key in keys
    }
    parts = {
        name_with_averaging(*key): evaluation.restrict(partial(_restrict_to_algorithm, *key))
        for key in keys
    }
    # DomainBed's criteria break ties as it does: by the highest draw, then the earliest step.
    with_domainbed_ties = {
        name: part.restrict(Pool.with_domainbed_ties) for name, part in parts.items()
    }
    return [
        _method_table(
            evaluation,
            with_domainbed_ties if method.name in DOMAINBED_CRITERIA else parts,
            labels,
            method,
        )
        for method in evaluation.picking_methods
        if only is None or method.name in only
    ]


def _restrict_to_algorithm(algorithm: str, averaging: str, pool: Pool) -> Pool:
    return pool.where((pool["algorithm"] == algorithm) & (pool["averaging"] == averaging))


def _method_table(
    whole: Evaluation, parts: dict[str, Evaluation], labels: dict[str, str], method: Method
) -> AlgorithmTable:
    """Return one method's table. `parts` holds the evaluation restricted to each algorithm."""
    wanted = (whole.settings.baseline_algorithm or DEFAULT_BASELINE).lower()
    sign = whole.metric.sign
    baseline = next((x for x in labels if wanted in (x.lower(), labels[x].lower())), "")
    cells = {name: _averages_by_target(part, method) for name, part in parts.items()}
    overall = {
        name: Average.of([cells[name].get(x) for x in whole.planned_targets]) for name in cells
    }
    underfit = set(underfit_runs(whole.table).index)
    rows = []
    for name, averages in cells.items():
        average = Average.of([averages.get(target) for target in whole.targets])
        runs = {pool: _runs_of_score(parts[name], method, *pool) for pool in parts[name].seed_pools}
        row = AlgorithmRow(
            algorithm=name,
            cells={
                x: cell_estimate
                for x, cell in averages.items()
                if (cell_estimate := cell.over_seeds)
            },
            average=average.mean if average else None,
            average_over_seeds=average.over_seeds if average else None,
            label=labels[name],
            overall=overall[name],
            difference=paired_gain(overall[name], overall.get(baseline), sign, len(cells) - 1),
            differences={
                x: paired_gain(averages[x], cells.get(baseline, {}).get(x), sign, len(cells) - 1)
                for x in averages
            },
            underfit=Counter(
                site for (site, _), picked in runs.items() if underfit.intersection(picked)
            ),
            runs=[run for picked in runs.values() for run in picked],
        )
        rows.append(row)
    return AlgorithmTable(method, rows, labels.get(baseline))


def _averages_by_target(part: Evaluation, method: Method) -> dict[str, Average]:
    cells = {}
    for site, column in zip(part.sites, part.scores(method).T.tolist(), strict=True):
        scores = zip(part.seeds, column, strict=True)
        by_seed = {seed: score for seed, score in scores if math.isfinite(score)}
        if by_seed:
            cells[site] = Average(fmean(by_seed.values()), by_seed)
    return cells


def _runs_of_score(part: Evaluation, method: Method, site: str, seed: int) -> list[str]:
    """Return the runs that a method's score comes from. For a random pick, that is all of them."""
    picked = part.outcome(method, site, seed).members.pool
    return (part.seed_pools[site, seed] if method.name == RANDOM else picked)["run"].tolist()


@lru_cache(maxsize=1)  # A report calls this many times for the same study.
def underfit_runs(table: CandidateTable) -> pd.DataFrame:
    """Return the runs that fail to fit their source domains, indexed by run name.

    The columns are `algorithm` and the run's best accuracy on the sources' `train` and `val`
    splits. A run is underfit if it trails the best run on both splits, or if its training accuracy
    is near chance. One split is not enough: a run that trails only on validation may have
    overfitted, and if it trails only on training, the other runs may have. For a numeric label,
    minus the root mean square error, in standard deviations, takes the place of accuracy.
    """
    rows = table.selectable_rows
    label_type = table.study.label_type
    has_classes = label_type.has_classes
    if rows.empty or (has_classes and "train_acc" not in rows):
        return pd.DataFrame(columns=["algorithm", "train", "val"])
    near_chance = -math.inf
    if has_classes:
        # In an evaluation's table, "val_acc" holds the report's metric, and this plain accuracy.
        rows = rows.assign(train=rows["train_acc"], val=rows["val_accuracy"])
        if label_type.names:  # A DomainBed sweep does not record its classes.
            near_chance = 1 / label_type.n_outputs + UNDERFIT_MARGIN
    else:
        rows = rows.assign(train=-np.sqrt(rows["train_loss"]), val=-np.sqrt(rows["val_loss"]))
    rows = rows[~rows["run"].isin([absence.run for absence in table.missing_runs])]
    # A run is compared with those of the same target and, if studies are pooled, the same study.
    peer_columns = ["target", *rows.columns.intersection(["study"])]
    runs = rows.groupby("run").agg(
        **{name: (name, "first") for name in ("algorithm", *peer_columns)},
        train=("train", "max"),
        val=("val", "max"),
    )
    best = runs.groupby(peer_columns)[["train", "val"]].transform("max")
    fails = (runs[["train", "val"]] < best - UNDERFIT_MARGIN).all(axis=1)
    fails |= runs["train"] < near_chance
    return runs.loc[fails, ["algorithm", "train", "val"]]


def recipe_rows(evaluation: Evaluation) -> list[RecipeRow]:
    """Return the results of full-batch ERM and IRM on ColoredMNIST, as in Arjovsky et al."""
    pool = evaluation.pools.get(published.COLORED_TARGET)
    if pool is None or evaluation.table.study.dataset != published.COLORED_MNIST:
        return []
    # `pool.sources` are the pool's rows without the target's columns.
    rows = pool.sources.assign(accuracy=evaluation.on_target(pool))
    rows = rows[rows["is_last"] & (rows["averaging"] == "none")]
    recipes = []
    for (algorithm, text), runs in rows.groupby(["algorithm", "hparams"]):
        hparams = json.loads(text)
        accuracy = estimate(runs.groupby("seed")["accuracy"].mean())
        # A batch size of 0 means full batches.
        if algorithm in ("ERM", "IRM") and hparams.get("batch_size") == 0 and accuracy:
            recipes.append(RecipeRow(algorithm, hparams, accuracy))
    return recipes


@dataclass(frozen=True)
class CrossDatasetRow:
    """One algorithm's results on several data sets, and their average."""

    algorithm: str
    label: str
    by_dataset: dict[str, AlgorithmRow]
    overall: Average | None  # None unless every data set has a score
    difference: Estimate | None  # the gain over the baseline algorithm


def across_datasets(
    studies: Sequence[Evaluation], only: Collection[str] | None = None
) -> list[AlgorithmTable[CrossDatasetRow]]:
    """Return a table of algorithms by data set for each method that picks a single model.

    `only` names the methods to keep.
    """
    rows_by_method: dict[Method, dict[str, dict[str, AlgorithmRow]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    baseline = ""
    tables = []
    for study in studies:
        for table in by_algorithm(study, only):
            for row in table.rows:
                rows_by_method[table.method][row.algorithm][study.table.study.dataset] = row
                if not baseline and row.label == table.baseline:
                    baseline = row.algorithm
    datasets = [each.table.study.dataset for each in studies]
    sign = studies[0].metric.sign
    for method, rows_by_algorithm in rows_by_method.items():
        labels = algorithm_labels(rows_by_algorithm)
        overall = {
            name: Average.of([rows[x].overall if x in rows else None for x in datasets])
            for name, rows in rows_by_algorithm.items()
        }
        gains = {
            name: paired_gain(
                overall[name], overall.get(baseline), sign, len(rows_by_algorithm) - 1
            )
            for name in rows_by_algorithm
        }
        rows = [
            CrossDatasetRow(x, labels[x], rows_by_algorithm[x], overall[x], gains[x])
            for x in rows_by_algorithm
        ]
        tables.append(AlgorithmTable(method, rows, labels.get(baseline)))
    return tables
