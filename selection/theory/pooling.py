"""The features of a sweep's candidates, from the scores that it stored."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmark.common.console import say
from benchmark.common.errors import UserError
from benchmark.store.analysis import (
    V_STEPS,
    FeatureCounts,
    per_feature_scores,
    read_feature_counts,
)
from benchmark.store.candidates import CandidateTable
from benchmark.store.naming import NO_TARGET
from selection.theory.cloud import FeatureCloud, count_features, joined, rounded_cloud

DEFAULT_ESTIMATOR = "paper"  # the one behind the report's V
_SCORES = ("variation", "target_variation_all", "informativeness")


@dataclass(frozen=True, eq=False)
class FeaturePool:
    cloud: FeatureCloud
    origins: pd.DataFrame  # names each feature
    n_candidates: int


def with_target(table: CandidateTable) -> pd.DataFrame:
    rows = table.pickable
    return rows if rows.empty else rows[rows["target"] != NO_TARGET]


def sample_of(rows: pd.DataFrame, most: int | None) -> pd.DataFrame:
    """The same rows every time, chosen without a look at their figures."""
    if most is None or len(rows) <= most:
        return rows
    return rows.iloc[np.sort(np.random.RandomState(0).permutation(len(rows))[:most])]


def _clouds(
    table: CandidateTable, rows: pd.DataFrame, estimator: str
) -> Iterator[tuple[str, str, FeatureCloud]]:
    if distance := table.scoring.get("distance"):
        raise UserError(f"The theory is of total variation, not {distance}. Rescore with tv.")
    names = [f"{score}/{estimator}" for score in _SCORES]
    for run, candidate, scores in per_feature_scores(table, rows):
        if all(name in scores for name in names):
            yield run, candidate, FeatureCloud(*(scores[name] for name in names))


def pooled_cloud(
    table: CandidateTable, estimator: str = DEFAULT_ESTIMATOR
) -> tuple[FeatureCloud, pd.DataFrame]:
    """Every feature of every candidate that has a target; and its run, candidate and number.

    `table` must have been read from a sweep's folder.
    """
    if pool := _pool_of_scores(table, estimator):
        return pool.cloud, pool.origins
    raise UserError(
        f"No candidate of {table.study.name} has stored scores of its features on a target. "
        "Read the table from the folder of a sweep that held out a domain."
    )


def _pool_of_scores(table: CandidateTable, estimator: str) -> FeaturePool | None:
    if not (found := list(_clouds(table, with_target(table), estimator))):
        return None
    runs, candidates, clouds = zip(*found, strict=True)
    owner = np.repeat(np.arange(len(clouds)), [len(cloud) for cloud in clouds])
    origins = {
        "run": pd.Categorical(runs)[owner],
        "candidate": pd.Categorical(candidates)[owner],
        "feature": np.concatenate([np.arange(len(cloud)) for cloud in clouds]),
    }
    return FeaturePool(joined(clouds), pd.DataFrame(origins), len(clouds))


def feature_pool(table: CandidateTable, estimator: str) -> FeaturePool | None:
    """From the sweep's folder, or else as stored beside the table."""
    if pool := _pool_of_scores(table, estimator):
        return pool
    if not (counted := stored_counts(table, estimator)):
        return None
    say(f"note: using the scores stored beside the table, with V rounded to {1 / V_STEPS:g}.")
    cloud = rounded_cloud(counted)
    return FeaturePool(cloud, pd.DataFrame(index=range(len(cloud))), counted.n_candidates)


def pooled_counts(table: CandidateTable, most: int | None = None) -> FeatureCounts | None:
    """The pool on a grid, from the sweep's folder; None if no candidate has V(E_all) there."""
    counts, n_candidates = None, 0
    for *_, cloud in _clouds(table, sample_of(with_target(table), most), DEFAULT_ESTIMATOR):
        counts, n_candidates = count_features(cloud, counts), n_candidates + 1
    if counts is None:
        return None
    return FeatureCounts(counts, table.study.name, DEFAULT_ESTIMATOR, n_candidates)


def stored_counts(
    table: CandidateTable, estimator: str = DEFAULT_ESTIMATOR
) -> FeatureCounts | None:
    counted = read_feature_counts(table)
    return counted if counted and counted.estimator == estimator else None
