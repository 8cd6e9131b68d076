"""The features of a sweep's candidates, from the scores that it stored.

A *cloud* holds three numbers for each feature: its V on the sources, its V on all domains, which is
written V(E_all), and its I. *Pooling* joins many candidates' clouds. `FeatureCounts` is a histogram
of a cloud, which has `V_STEPS` steps of V and can be stored beside a candidate table.
"""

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
from selection.theory.cloud import (
    FeatureCloud,
    cloud_from_counts,
    concatenate_clouds,
    count_features,
)

DEFAULT_ESTIMATOR = "paper"  # the one behind the report's V
# These are the stored names of a cloud's three numbers. A key is "NAME/ESTIMATOR".
_CLOUD_SCORE_NAMES = ("variation", "target_variation_all", "informativeness")


@dataclass(frozen=True, eq=False)
class FeaturePool:
    """The features of many candidates as one cloud, and where each feature came from."""

    cloud: FeatureCloud
    # Each feature's run, candidate and index. It has no columns if the cloud is from a histogram.
    origins: pd.DataFrame
    n_candidates: int


def candidates_with_target(table: CandidateTable) -> pd.DataFrame:
    """Return the candidates that have a target domain, except soups and leave-one-out runs."""
    rows = table.selectable_rows
    return rows if rows.empty else rows[rows["target"] != NO_TARGET]


def sample_rows(rows: pd.DataFrame, limit: int | None) -> pd.DataFrame:
    """Return up to `limit` rows, drawn with a fixed seed and regardless of their values."""
    if limit is None or len(rows) <= limit:
        return rows
    return rows.iloc[np.sort(np.random.RandomState(0).permutation(len(rows))[:limit])]


def _clouds(
    table: CandidateTable, rows: pd.DataFrame, estimator: str
) -> Iterator[tuple[str, str, FeatureCloud]]:
    """Yield (run, candidate, cloud) for each row whose per-feature scores are stored."""
    # The scoring settings name a distance only if it is not the default, total variation.
    if distance := table.scoring.get("distance"):
        raise UserError(f"The theory is about total variation, not {distance}. Rescore with tv.")
    names = [f"{score}/{estimator}" for score in _CLOUD_SCORE_NAMES]
    for run, candidate, scores in per_feature_scores(table, rows):
        if all(name in scores for name in names):
            yield run, candidate, FeatureCloud(*(scores[name] for name in names))


def pooled_cloud(
    table: CandidateTable, estimator: str = DEFAULT_ESTIMATOR
) -> tuple[FeatureCloud, pd.DataFrame]:
    """Return the features of all candidates with a target, and each one's run, candidate and index.

    `table` must have been read from a sweep's folder.
    """
    if pool := _pool_of_scores(table, estimator):
        return pool.cloud, pool.origins
    raise UserError(
        f"No candidate of {table.study.name} has stored scores of its features on a target. "
        "Read the table from the folder of a sweep that held out a domain."
    )


def _pool_of_scores(table: CandidateTable, estimator: str) -> FeaturePool | None:
    entries = list(_clouds(table, candidates_with_target(table), estimator))
    if not entries:
        return None
    runs, candidates, clouds = zip(*entries, strict=True)
    candidate_of_feature = np.repeat(np.arange(len(clouds)), [len(cloud) for cloud in clouds])
    origins = {
        "run": pd.Categorical(runs)[candidate_of_feature],
        "candidate": pd.Categorical(candidates)[candidate_of_feature],
        "feature": np.concatenate([np.arange(len(cloud)) for cloud in clouds]),
    }
    return FeaturePool(concatenate_clouds(clouds), pd.DataFrame(origins), len(clouds))


def feature_pool(table: CandidateTable, estimator: str) -> FeaturePool | None:
    """Return the pooled features from the sweep's folder, or else from the stored histogram."""
    if pool := _pool_of_scores(table, estimator):
        return pool
    if not (histogram := stored_counts(table, estimator)):
        return None
    say(f"note: using the scores stored beside the table, with V rounded to {1 / V_STEPS:g}.")
    cloud = cloud_from_counts(histogram)
    return FeaturePool(cloud, pd.DataFrame(index=range(len(cloud))), histogram.n_candidates)


def pooled_counts(table: CandidateTable, limit: int | None = None) -> FeatureCounts | None:
    """Return a histogram of the features in the sweep's folder, or None if none has V(E_all).

    It counts at most `limit` candidates, which are drawn at random.
    """
    counts = None
    n_candidates = 0
    for *_, cloud in _clouds(
        table, sample_rows(candidates_with_target(table), limit), DEFAULT_ESTIMATOR
    ):
        counts = count_features(cloud, counts)
        n_candidates = n_candidates + 1
    if counts is None:
        return None
    return FeatureCounts(counts, table.study.name, DEFAULT_ESTIMATOR, n_candidates)


def stored_counts(
    table: CandidateTable, estimator: str = DEFAULT_ESTIMATOR
) -> FeatureCounts | None:
    """Return the histogram stored beside the table, if there is one for this estimator."""
    histogram = read_feature_counts(table)
    return histogram if histogram and histogram.estimator == estimator else None
