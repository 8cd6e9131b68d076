"""What a table's columns were like at the labelled sites, and what differs at a new one."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np

from benchmark.common.errors import UserError, join_first_few
from benchmark.common.missing_codes import find_missing_codes, looks_like_code

_MOST_ROWS, _MOST_SITES, _FEWEST_ROWS = 4000, 20, 5
_MOST_SHUFFLES, _SHUFFLED_ROWS, _VALUES_AT_ONCE = 100, 10_000, 2**22
_MOST_FLAGS, _MOST_MEASURED = 5, 1000
# How far a site must pass the furthest labelled one: in the share of its rows, or as a factor.
_MORE_EMPTY, _MORE_OUTSIDE, _OTHER_SCALE = 0.3, 0.25, 1.7
_FAR_SCALE, _OF_FAMILIAR_VALUES = 5, 0.2
# Of the harm that a site's odd columns add up to, where 1 is losing every column.
GRAVE, _WORTH_A_WARNING, NOTABLE = 0.2, 0.04, 0.002


class ColumnProfile(TypedDict, total=False):
    """Summarises one column at the labelled sites. A model stores it as JSON."""

    name: str
    kind: str  # number, time, category or text
    places: list[int]  # its first value in a row, and the end
    categories: list[str]
    is_duration: bool
    leaning: float  # its share of all that the columns move the model's answers
    variation: float
    informativeness: float
    empty: float  # This and the next two are the most at any labelled site.
    outside: float  # the share of values that no other site's range, or categories, took in
    alike: float  # the share of the commonest value
    low: float
    high: float
    median: float
    deviation: float
    magnitudes: list[float]  # the least and greatest of the sites' mean logarithms
    missing_codes: list[float]  # such as -9999, which the model knows not to take for numbers
    languages: list[str]  # of a text at the labelled sites
    readable_languages: list[str]  # any others that its encoder was pretrained on


@dataclass(frozen=True)
class ColumnFinding:
    """Describes one way in which a column differs at a new site."""

    column: str
    problem: str
    cause: str
    leaning: float
    harm: float  # the leaning, times the share of the column that is lost to the model
    is_unreadable: bool = False
    has_odd_numbers: bool = False  # The model reads them as they are, which may mislead it.

    @property
    def deserves_warning(self) -> bool:
        return self.is_unreadable or self.harm >= _WORTH_A_WARNING

    def __str__(self) -> str:
        return f"The column '{self.column}' {self.problem}. {self.cause}."


class _Symptom(NamedTuple):
    problem: str
    cause: str
    share: float  # of the column that is lost to the model
    is_unreadable: bool = False


@dataclass(frozen=True)
class SiteColumns:
    """Holds what was read of a site's table."""

    values: np.ndarray
    unseen_categories: Mapping[str, Counter[str]]  # by column, the rows that have each
    languages: Mapping[str, Mapping[str, float]]  # by column of text, the share of each


class _SiteValues(NamedTuple):
    """Holds one column's known values at one site, with their range and typical size."""

    known: np.ndarray
    low: float
    high: float
    magnitude: float
    alike: float

    @classmethod
    def of(cls, cells: np.ndarray) -> "_SiteValues":
        known = cells[~np.isnan(cells)].astype(np.float64)
        low, high = np.quantile(known, [0.01, 0.99]).tolist()
        alike = np.unique(known, return_counts=True)[1].max() / len(known)
        return cls(known, low, high, _magnitude(known)[0], float(alike))


def _magnitude(values: np.ndarray) -> tuple[float, float]:
    """Return the mean logarithm, which another unit shifts exactly, and its standard error."""
    if not len(logs := np.log(np.abs(values[values != 0]))):
        return math.nan, math.nan
    return float(logs.mean()), float(logs.std() / math.sqrt(len(logs)))


def _is_outside(values: np.ndarray, low: float, high: float) -> np.ndarray:
    slack = 0.05 * (high - low)
    return (values < low - slack) | (values > high + slack)


def _subsample(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else np.random.default_rng(0).choice(rows, most, replace=False)


def profiles_without_statistics(columns: Sequence[Mapping[str, Any]]) -> list[ColumnProfile]:
    """Return profiles that know only each column's name, kind and categories."""
    found: list[ColumnProfile] = []
    for each in columns:
        start = found[-1]["places"][1] if found else 0
        marks = (
            (x, each.get(key))
            for x, key in (("text",) * 2, ("time",) * 2, ("category", "categories"))
        )
        kind = next((kind for kind, mark in marks if mark), "number")
        own: ColumnProfile = {
            "name": each["name"],
            "kind": kind,
            "places": [start, start + each["width"]],
        }
        found.append(
            own
            | {
                "categories": each["categories"] or [],
                "leaning": math.nan,
                "is_duration": each.get("time") == "duration",
            }
        )
    return found


def profile_columns(
    columns: Sequence[Mapping[str, Any]],
    values: np.ndarray,
    sites: np.ndarray,
    sources: Sequence[int],
) -> list[ColumnProfile]:
    """Return each column's profile, from a sample of the largest of these `sources`."""
    sizes = np.bincount(sites)
    largest = sorted(sources, key=lambda site: -sizes[site])[:_MOST_SITES]
    parts = [values[_subsample(np.flatnonzero(sites == site), _MOST_ROWS)] for site in largest]
    parts = [part for part in parts if len(part) >= 4 * _FEWEST_ROWS] or [np.concatenate(parts)]
    profiles = profiles_without_statistics(columns)
    for profile in profiles:
        start, end = profile["places"]
        if profile["kind"] == "number" and end - start == 1:
            column = np.concatenate([part[:, start] for part in parts])
            profile["missing_codes"] = find_missing_codes(column)
        cells = [_column_values(profile, part) for part in parts]
        profile["empty"] = max(float(np.isnan(each).mean()) for each in cells)
        if profile["kind"] == "text":
            continue
        if not (
            filled := [_SiteValues.of(x) for x in cells if (~np.isnan(x)).sum() >= _FEWEST_ROWS]
        ):
            continue
        rests = ([x for x in filled if x is not own] or [own] for own in filled)
        outside = (
            _share_outside(profile, own, rest) for own, rest in zip(filled, rests, strict=True)
        )
        profile["outside"] = max(outside)
        if profile["kind"] != "category":
            profile |= _ranges(filled)
    return profiles


def _column_values(profile: ColumnProfile, rows: np.ndarray) -> np.ndarray:
    start, end = profile["places"]
    if profile["kind"] == "text":  # Only its hash is here, which tells whether it is empty.
        return np.where(rows[:, start:end].any(1), 1, np.nan)
    cells = rows[:: math.ceil((end - start) / 16), start:end].ravel()
    return np.where(np.isin(cells, profile.get("missing_codes", ())), np.nan, cells)


def _share_outside(profile: ColumnProfile, own: _SiteValues, rest: Sequence[_SiteValues]) -> float:
    """Return the share of a site's values that no other site's range or categories take in."""
    if profile["kind"] == "category":
        return float((~np.isin(own.known, np.concatenate([x.known for x in rest]))).mean())
    return float(_is_outside(own.known, min(x.low for x in rest), max(x.high for x in rest)).mean())


def _ranges(sites: Sequence[_SiteValues]) -> ColumnProfile:
    """Return the entries of a numeric column's profile that describe its usual values."""
    low, high = min(each.low for each in sites), max(each.high for each in sites)
    known = np.concatenate([each.known for each in sites])
    magnitudes = [each.magnitude for each in sites if math.isfinite(each.magnitude)]
    return {
        "low": low,
        "high": high,
        "median": float(np.median(known)),
        "deviation": float(known.clip(low, high).std() or known.std()),
        "alike": max(each.alike for each in sites),
        "magnitudes": [min(magnitudes), max(magnitudes)] if magnitudes else [],
    }


def permutation_importances(
    predict: Callable[[np.ndarray], np.ndarray], vectors: np.ndarray, places: Sequence[list[int]]
) -> list[float]:
    """Return each column's share of how far the answers move when columns are shuffled.

    Where there are very many columns, they are shuffled in groups.
    """
    groups = np.array_split(np.arange(len(places)), min(len(places), _MOST_SHUFFLES))
    vectors = vectors[: max(_SHUFFLED_ROWS // len(groups), 2)]
    before, other = predict(vectors), np.roll(vectors, 1, axis=0)
    moves = np.zeros(len(places))
    n_calls = min(
        math.ceil(len(groups) * max(vectors.size, before.size) / _VALUES_AT_ONCE), len(groups)
    )
    for some_groups in np.array_split(np.arange(len(groups)), n_calls):
        changed = np.tile(vectors, (len(some_groups), 1, 1))
        for copy, index in zip(changed, some_groups, strict=True):
            own = np.concatenate([places[at] for at in groups[index]])
            copy[:, own] = other[:, own]
        after = predict(changed.reshape(-1, vectors.shape[1])).reshape(-1, *before.shape)
        for index, move in zip(some_groups, np.abs(after - before).mean((1, 2)), strict=True):
            moves[groups[index]] = move / len(groups[index])
    return (moves / (moves.sum() or 1)).tolist()


def add_variation(
    profiles: Sequence[ColumnProfile],
    values: np.ndarray,
    labels: np.ndarray,
    sites: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Add the paper's variation and informativeness to each profile.

    A column of categories gets the greatest among its commonest values.
    """
    from selection.variation import measure

    rows = _subsample(rows, 5 * _MOST_ROWS)
    single = [x for x in profiles if x["places"][1] - x["places"][0] == 1]
    # Empty cells take no part, so columns go together if they have the same ones.
    batches: dict[bytes, list[tuple[ColumnProfile, np.ndarray]]] = defaultdict(list)
    for profile in sorted(single, key=lambda x: -x["leaning"])[:_MOST_MEASURED]:
        cells = values[rows, profile["places"][0]]
        is_known = ~np.isnan(cells) & ~np.isin(cells, profile.get("missing_codes", ()))
        own = [cells := cells[is_known]]
        if profile["kind"] == "category":
            own = [cells == code for code, _ in Counter(cells.tolist()).most_common(_MOST_FLAGS)]
        batches[is_known.tobytes()] += [(profile, each) for each in own]
    for mask, batch in batches.items():
        known, features = rows[np.frombuffer(mask, bool)], np.array([x for _, x in batch], "f4")
        with suppress(UserError):  # It takes two sites that share a class.
            found = measure(features.T, labels[known], sites[known], threads=1)
            for (owner, _), v, i in zip(batch, found.variation, found.informativeness, strict=True):
                owner["variation"] = max(owner.get("variation", 0), float(v))
                owner["informativeness"] = max(owner.get("informativeness", 0), float(i))


def compare_columns(
    profiles: Sequence[ColumnProfile], site: SiteColumns, may_quote: bool
) -> list[ColumnFinding]:
    """Return what differs at a site, the gravest first.

    Without `may_quote`, no finding repeats a cell of the site, but for a code such as -9999.
    """
    count, found = len(site.values), []
    sample = site.values[_subsample(np.arange(count), 5 * _MOST_ROWS)]
    for profile in profiles if count else ():
        name, leaning, cells = profile["name"], profile["leaning"], _column_values(profile, sample)
        unseen = site.unseen_categories.get(name, Counter())
        odd_numbers = list(_odd_numbers(profile, cells, may_quote))
        for symptom in (
            *_lost_cells(profile, cells, unseen, count, may_quote),
            *_other_languages(profile, site.languages.get(name, {})),
            *odd_numbers,
        ):
            harm = symptom.share * (leaning if math.isfinite(leaning) else 1 / len(profiles))
            flags = (symptom.is_unreadable, symptom in odd_numbers)
            found.append(ColumnFinding(name, symptom.problem, symptom.cause, leaning, harm, *flags))
    return sorted(found, key=lambda each: (not each.is_unreadable, -each.harm))


def without_odd_numbers(
    profiles: Sequence[ColumnProfile], found: Sequence[ColumnFinding], vectors: np.ndarray
) -> np.ndarray:
    """Return a copy of the vectors in which the odd numbers of these findings are empty."""
    names, vectors = {each.column for each in found if each.has_odd_numbers}, vectors.copy()
    for profile in (each for each in profiles if each["name"] in names):
        cells = vectors[:, slice(*profile["places"])]
        is_known_code = np.isin(cells, profile.get("missing_codes", ()))
        cells[_is_outside(cells, profile["low"], profile["high"]) & ~is_known_code] = np.nan
    return vectors


def _lost_cells(
    profile: ColumnProfile, cells: np.ndarray, unseen: Counter[str], count: int, may_quote: bool
) -> Iterator[_Symptom]:
    """Yield a symptom if unusually many cells are empty, or hold unseen categories."""
    lost, unseen_share = float(np.isnan(cells).mean()), unseen.total() / count
    if unseen_share > profile.get("outside", 0) + _MORE_OUTSIDE and count >= _FEWEST_ROWS:
        is_all = lost == 1 and unseen.total() >= _FEWEST_ROWS
        problem = f"has {'only ' if is_all else ''}categories that the model never saw"
        if may_quote:
            problem += ": " + join_first_few(
                (f"'{name[:30]}'" for name, _ in unseen.most_common()), 3
            )
        if not is_all:
            problem += f", in {unseen_share:.0%} of rows"
        known = join_first_few(profile["categories"], 4)
        cause = f"They may be other spellings or codes of its own: {known}"
        # A model without profiles can't tell whether every site has categories of its own.
        yield _Symptom(problem, cause, unseen_share, is_all and profile.get("empty", 1) < 1)
    if (empty := lost - unseen_share) > profile.get("empty", 0.5) + _MORE_EMPTY:
        problem = f"is empty in {empty:.0%} of rows"
        if "empty" in profile:
            problem += f", and in {profile['empty']:.0%} at most at a labelled site"
        yield _Symptom(problem, "It may not be collected there, or was lost in the export", empty)


def _other_languages(profile: ColumnProfile, shares: Mapping[str, float]) -> Iterator[_Symptom]:
    """Yield a symptom if texts are in a language that no labelled site has."""
    if not (trained := profile.get("languages")):
        return
    new = [code for code in shares if code not in trained]
    readable = [code for code in new if code in profile["readable_languages"]]
    unreadable = [code for code in new if code not in readable]

    def in_words(codes: list[str]) -> str:
        return (
            f"is in another language ({', '.join(codes)}) than the labelled texts "
            f"({', '.join(trained)}), in {sum(shares[code] for code in codes):.0%} of rows"
        )

    if unreadable:
        cause = (
            "The model can't read that. Deploy again with this site as --site and no backbone=, "
            "which takes a multilingual encoder, or label some texts in that language"
        )
        yield _Symptom(in_words(unreadable), cause, sum(shares[code] for code in unreadable))
    if readable:
        cause = "Its encoder reads that language, but no labelled site shows how well"
        yield _Symptom(in_words(readable), cause, GRAVE / 2)


def _odd_numbers(profile: ColumnProfile, cells: np.ndarray, may_quote: bool) -> Iterator[_Symptom]:
    """Yield the likeliest reason, if any, why a column's numbers are unlike the usual ones."""
    known = cells[~np.isnan(cells)].astype(np.float64)
    if not (len(known) and profile.get("deviation")):
        return
    usual = f"{profile['low']:.4g} to {profile['high']:.4g}"
    is_beyond = _is_outside(known, profile["low"], profile["high"])
    beyond_share, known_share = is_beyond.sum() / len(cells), len(known) / len(cells)
    more_outside = is_beyond.mean() - profile["outside"] - 1 / math.sqrt(len(known))
    is_mostly_outside, is_constant = more_outside > _MORE_OUTSIDE, not np.ptp(known)
    if profile["kind"] == "time":
        if is_mostly_outside:
            problem = "holds other times than the model saw"
            yield _Symptom(problem, "A trend may not go on", beyond_share)
    elif (code := _find_code(known[is_beyond], len(known))) is not None:
        share = (known == code).sum() / len(cells)
        problem = f"holds {code:g} in {share:.1%} of rows, outside the usual {usual}"
        yield _Symptom(
            problem, "That is likely a code for a missing value; empty those cells", share
        )
    # Many rows with one value, such as a month's number, show no unit.
    elif not (is_constant and len(known) > 1) and (factor := _scale_factor(profile, known)):
        is_far = abs(math.log(factor)) > math.log(_FAR_SCALE)
        # Values that the model has seen, and not far off, may be a desert's humidity.
        share = 1 if is_far else max(is_beyond.mean(), _OF_FAMILIAR_VALUES)
        problem = f"has values of about {_factor_in_words(factor)} the usual size, which is {usual}"
        yield _Symptom(
            problem, "That may be another unit, population or period", share * known_share
        )
    elif is_mostly_outside:
        problem = f"lies outside the usual {usual} in {beyond_share:.0%} of rows"
        yield _Symptom(problem, "That may be another population or period", beyond_share)
    elif is_constant and len(known) >= 30 and profile["alike"] < 0.8:
        problem = f"is {known[0]:g} in every row" if may_quote else "has one value in every row"
        yield _Symptom(problem, "That may be a placeholder", known_share)


def _factor_in_words(factor: float) -> str:
    size = max(factor, 1 / factor)
    number = f"{size:,.3g}" if size < 100 else f"{size:,.0f}"
    return f"{number} times" if factor > 1 else f"1/{number}"


def _find_code(beyond: np.ndarray, count: int) -> float | None:
    """Return the commonest value outside the usual range, if it looks like a code for "missing"."""
    if not len(beyond):
        return None
    values, counts = np.unique(beyond, return_counts=True)
    code, times = float(values[counts.argmax()]), counts.max()
    # These may as well be measurements, so it takes many of them.
    is_common = times >= max(3, 0.05 * count) and 2 * times > len(beyond)
    is_plain = looks_like_code(code) and code != 99 and times >= 0.01 * count
    return code if is_plain or (is_common and code in (-1, 0, 99)) else None


def _scale_factor(profile: ColumnProfile, known: np.ndarray) -> float:
    """Return the values' size over the usual size, or 0 if labelled sites differ as much."""
    own, error = _magnitude(known)
    if not (profile["magnitudes"] and math.isfinite(own)):
        return 0
    least, most = profile["magnitudes"]
    # A few values tell their own spread badly.
    chance = 3 * error + 3 / np.count_nonzero(known)
    allowed = max(math.log(_OTHER_SCALE), most - least) + chance
    return math.exp(own - (least + most) / 2) if not least - allowed < own < most + allowed else 0
