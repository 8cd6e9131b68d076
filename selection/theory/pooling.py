"""The features of a sweep's candidates, from the scores that it stored."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.common.errors import UserError
from benchmark.store.analysis import (
    I_STEPS,
    V_STEPS,
    FeatureCounts,
    per_feature_scores,
    read_feature_counts,
    study_name,
)
from benchmark.store.candidates import NO_TARGET, CandidateTable
from selection.theory.cloud import FeatureCloud, count_features, joined

DEFAULT_ESTIMATOR = "paper"  # the one behind the report's V
_SCORES = ("variation", "target_variation_all", "informativeness")
_FEATURES_AT_ONCE = 2**20


def pickable(table: CandidateTable) -> pd.DataFrame:
    """Without the runs that hold out a second domain, which are never picked."""
    return table.rows if table.rows.empty else table.rows[table.rows["held_out"] == ""]


def with_target(table: CandidateTable) -> pd.DataFrame:
    rows = pickable(table)
    return rows if rows.empty else rows[rows["target"] != NO_TARGET]


def sample_of(rows: pd.DataFrame, most: int | None) -> pd.DataFrame:
    """The same rows every time, chosen without a look at their figures."""
    if most is None or len(rows) <= most:
        return rows
    return rows.iloc[np.sort(np.random.RandomState(0).permutation(len(rows))[:most])]


def _clouds(
    table: CandidateTable, rows: pd.DataFrame, estimator: str
) -> Iterator[tuple[str, str, FeatureCloud]]:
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
    if found := pooled_features(table, estimator):
        return found
    raise UserError(
        f"No candidate of {study_name(table)} has stored scores of its features on a target. "
        "Read the table from the folder of a sweep that held out a domain."
    )


def pooled_features(
    table: CandidateTable, estimator: str
) -> tuple[FeatureCloud, pd.DataFrame] | None:
    if not (found := list(_clouds(table, with_target(table), estimator))):
        return None
    runs, candidates, clouds = zip(*found, strict=True)
    owner = np.repeat(np.arange(len(clouds)), [len(cloud) for cloud in clouds])
    origins = {
        "run": pd.Categorical(runs)[owner],
        "candidate": pd.Categorical(candidates)[owner],
        "feature": np.concatenate([np.arange(len(cloud)) for cloud in clouds]),
    }
    return joined(clouds), pd.DataFrame(origins)


def pooled_counts(
    table: CandidateTable, estimator: str = DEFAULT_ESTIMATOR, most_candidates: int | None = None
) -> FeatureCounts | None:
    """The pool on a grid, from the sweep's folder; None if no candidate has V(E_all) there."""
    counts = np.zeros((V_STEPS + 1, V_STEPS + 1, I_STEPS + 1), np.int64)
    waiting: list[FeatureCloud] = []
    n_candidates = 0
    for *_, cloud in _clouds(table, sample_of(with_target(table), most_candidates), estimator):
        n_candidates += 1
        waiting.append(cloud)
        if len(waiting) * len(cloud) >= _FEATURES_AT_ONCE:
            counts += count_features(joined(waiting))
            waiting.clear()
    counts += count_features(joined(waiting))
    return (
        FeatureCounts(counts, study_name(table), estimator, n_candidates) if n_candidates else None
    )


def available_counts(
    table: CandidateTable, estimator: str = DEFAULT_ESTIMATOR, most_candidates: int | None = None
) -> FeatureCounts | None:
    """From the sweep's folder, or else as stored beside the table."""
    counted = pooled_counts(table, estimator, most_candidates) or read_feature_counts(table)
    return counted if counted and counted.estimator == estimator else None


def counts_among(table: CandidateTable, folders: list[Path]) -> FeatureCounts | None:
    """The pool of a stored table's candidates, from whichever folder holds most of them."""
    found = (pooled_counts(replace(table, path=folder)) for folder in folders)
    return max(filter(None, found), key=lambda counted: counted.n_candidates, default=None)
