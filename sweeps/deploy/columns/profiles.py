"""Summarising each of a table's columns at the labelled sites, before a deploy trains its model.

The model stores these profiles, and later compares every new site with them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from benchmark.common.missing_codes import find_missing_codes

MIN_VALUES = 5  # Fewer values than this say nothing about a column.
_MIN_SITE_ROWS = 20
_MAX_SITE_ROWS = 4000
_MAX_SITES = 20


class ColumnProfile(TypedDict, total=False):
    """A summary of one column at the labelled sites. model.json and card.json store these keys."""

    name: str
    kind: str  # the data type: number, time, category or text
    places: list[int]  # the start and end of its values within a row
    categories: list[str]
    is_duration: bool  # whether a column of times holds lengths of time, and not dates
    leaning: float  # its permutation importance; all the columns' sum to 1
    variation: float  # V: how much its distribution differs between sites
    informativeness: float  # I: how much it differs between labels
    # Each of the next three is the highest at any labelled site.
    empty: float  # the share of empty cells
    outside: float  # the share of values outside the other sites' ranges or categories
    alike: float  # the share of the most frequent value
    low: float  # the lowest of the sites' 1st percentiles
    high: float  # the highest of their 99th percentiles
    median: float
    deviation: float  # the standard deviation, with values clipped to that range
    magnitudes: list[float]  # the lowest and highest of the sites' means of log |value|
    missing_codes: list[float]  # values such as -9999, which the model reads as missing
    languages: list[str]  # of a text at the labelled sites
    readable_languages: list[str]  # any others that the text encoder was pretrained on


class _SiteStatistics(NamedTuple):
    """One column's non-empty values at one site, with their range and typical size."""

    values: np.ndarray
    low: float
    high: float
    mean_logarithm: float
    top_value_share: float

    @classmethod
    def from_cells(cls, cells: np.ndarray) -> "_SiteStatistics":
        values = cells[~np.isnan(cells)].astype(np.float64)
        low, high = np.quantile(values, [0.01, 0.99]).tolist()
        _, counts = np.unique(values, return_counts=True)
        mean, _ = mean_logarithm(values)
        return cls(values, low, high, mean, float(counts.max() / len(values)))


def mean_logarithm(values: np.ndarray) -> tuple[float, float]:
    """Return the mean logarithm, which a change of unit shifts exactly, and its standard error."""
    logarithms = np.log(np.abs(values[values != 0]))
    if not len(logarithms):
        return math.nan, math.nan
    return float(logarithms.mean()), float(logarithms.std() / math.sqrt(len(logarithms)))


def is_outside(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return whether each value lies outside a range, by more than 5% of its width."""
    slack = 0.05 * (high - low)
    return (values < low - slack) | (values > high + slack)


def subsample(rows: np.ndarray, max_rows: int) -> np.ndarray:
    if len(rows) <= max_rows:
        return rows
    return np.random.default_rng(0).choice(rows, max_rows, replace=False)


def column_values(profile: ColumnProfile, table: np.ndarray) -> np.ndarray:
    """Return a column's cells as a flat array, with NaN for an empty cell or a missing code."""
    start, end = profile["places"]
    if profile["kind"] == "text":  # A row holds only the text's hash, which is 0 if it is empty.
        return np.where(table[:, start:end].any(1), 1, np.nan)
    row_step = math.ceil((end - start) / 16)  # A wide column, such as an embedding, is thinned.
    cells = table[::row_step, start:end].ravel()
    return np.where(np.isin(cells, profile.get("missing_codes", ())), np.nan, cells)


def profiles_without_statistics(columns: Sequence[Mapping[str, Any]]) -> list[ColumnProfile]:
    """Return profiles that hold only each column's name, data type and categories.

    A column's "width" is the number of places that it takes in a row, which is over 1 for a list
    such as an embedding.
    """
    profiles: list[ColumnProfile] = []
    start = 0
    for column in columns:
        profiles.append(
            {
                "name": column["name"],
                "kind": _data_type(column),
                "places": [start, start + column["width"]],
                "categories": column["categories"] or [],
                "leaning": math.nan,
                "is_duration": column.get("time") == "duration",
            }
        )
        start += column["width"]
    return profiles


def _data_type(column: Mapping[str, Any]) -> str:
    if column.get("text"):
        return "text"
    if column.get("time"):
        return "time"
    return "category" if column.get("categories") else "number"


def profile_columns(
    columns: Sequence[Mapping[str, Any]],
    table: np.ndarray,
    sites: np.ndarray,
    sources: Sequence[int],
) -> list[ColumnProfile]:
    """Return each column's profile, from a sample of the largest of these `sources`.

    `columns` describes the columns of `table`, which holds raw values as [row, value]. `sites` has
    each row's site index, and `sources` lists the sites that the model trains on.
    """
    sizes = np.bincount(sites)
    largest = sorted(sources, key=lambda site: -sizes[site])[:_MAX_SITES]
    samples = [table[subsample(np.flatnonzero(sites == site), _MAX_SITE_ROWS)] for site in largest]
    large_samples = [sample for sample in samples if len(sample) >= _MIN_SITE_ROWS]
    site_tables = large_samples or [np.concatenate(samples)]
    profiles = profiles_without_statistics(columns)
    for profile in profiles:
        _add_statistics(profile, site_tables)
    return profiles


def _add_statistics(profile: ColumnProfile, site_tables: Sequence[np.ndarray]) -> None:
    start, end = profile["places"]
    if profile["kind"] == "number" and end - start == 1:
        column = np.concatenate([table[:, start] for table in site_tables])
        profile["missing_codes"] = find_missing_codes(column)
    cells_by_site = [column_values(profile, table) for table in site_tables]
    profile["empty"] = max(float(np.isnan(cells).mean()) for cells in cells_by_site)
    if profile["kind"] == "text":
        return
    sites = [
        _SiteStatistics.from_cells(cells)
        for cells in cells_by_site
        if (~np.isnan(cells)).sum() >= MIN_VALUES
    ]
    if not sites:
        return
    profile["outside"] = max(_share_outside_others(profile, site, sites) for site in sites)
    if profile["kind"] != "category":
        profile.update(_usual_values(sites))


def _share_outside_others(
    profile: ColumnProfile, site: _SiteStatistics, all_sites: Sequence[_SiteStatistics]
) -> float:
    """Return the share of a site's values that are outside the others' ranges or categories."""
    others = [other for other in all_sites if other is not site] or [site]
    if profile["kind"] == "category":
        other_values = np.concatenate([other.values for other in others])
        return float((~np.isin(site.values, other_values)).mean())
    low = min(other.low for other in others)
    high = max(other.high for other in others)
    return float(is_outside(site.values, low, high).mean())


def _usual_values(sites: Sequence[_SiteStatistics]) -> ColumnProfile:
    """Return the entries of a numeric column's profile that describe its usual values."""
    low = min(site.low for site in sites)
    high = max(site.high for site in sites)
    values = np.concatenate([site.values for site in sites])
    magnitudes = [site.mean_logarithm for site in sites if math.isfinite(site.mean_logarithm)]
    return {
        "low": low,
        "high": high,
        "median": float(np.median(values)),
        "deviation": float(values.clip(low, high).std() or values.std()),
        "alike": max(site.top_value_share for site in sites),
        "magnitudes": [min(magnitudes), max(magnitudes)] if magnitudes else [],
    }
