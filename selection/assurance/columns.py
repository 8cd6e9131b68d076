"""What a table's columns were like at the labelled sites, and what differs at a new one."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np

from benchmark.common.errors import UserError, some

_MOST_ROWS, _MOST_SITES, _FEWEST_ROWS = 4000, 20, 5
_MOST_SHUFFLES, _SHUFFLED_ROWS, _VALUES_AT_ONCE = 100, 10_000, 2**22
_MOST_FLAGS, _MOST_MEASURED = 5, 1000
# How far a site must pass the furthest labelled one: in the share of its rows, or as a factor.
_MORE_EMPTY, _MORE_OUTSIDE, _OTHER_SCALE = 0.3, 0.25, 1.7
_CODE = re.compile(r"-?(9{2,}(\.9+)?|8{3,}|7{3,}|32767|32768|65535|.*e\+[23]\d)|-9")
# A value so many deviations off moves a model more than a shuffle does.
_MOST_LEVERAGE = 5
_FAR_SCALE, _OF_FAMILIAR_VALUES = 5, 0.2
# Of the harm that a site's odd columns add up to, where 1 is losing every column.
GRAVE, NOTABLE = 0.2, 0.002


class Profile(TypedDict, total=False):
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
    adapted_median: float  # at the site that the model is adapted to


@dataclass(frozen=True)
class Finding:
    column: str
    problem: str
    cause: str
    leaning: float
    harm: float  # the leaning, times how much of the column is how far off
    is_unreadable: bool = False

    @property
    def is_grave(self) -> bool:
        return self.is_unreadable or self.harm >= GRAVE

    def __str__(self) -> str:
        return f"The column '{self.column}' {self.problem}. {self.cause}."


class _Numbers(NamedTuple):
    known: np.ndarray
    low: float
    high: float
    magnitude: float
    alike: float

    @classmethod
    def of(cls, cells: np.ndarray) -> "_Numbers":
        known = cells[~np.isnan(cells)].astype(np.float64)
        low, high = np.quantile(known, [0.01, 0.99]).tolist()
        alike = np.unique(known, return_counts=True)[1].max() / len(known)
        return cls(known, low, high, _magnitude(known)[0], float(alike))


def _magnitude(values: np.ndarray) -> tuple[float, float]:
    """The mean logarithm, which another unit shifts exactly, and its standard error."""
    if not len(logs := np.log(np.abs(values[values != 0]))):
        return math.nan, math.nan
    return float(logs.mean()), float(logs.std() / math.sqrt(len(logs)))


def _beyond(values: np.ndarray, low: float, high: float) -> np.ndarray:
    slack = 0.05 * (high - low)
    return (values < low - slack) | (values > high + slack)


def _evenly(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else np.random.default_rng(0).choice(rows, most, replace=False)


def bare_profiles(columns: Sequence[Mapping[str, Any]]) -> list[Profile]:
    """From a model's list of its inputs alone."""
    found: list[Profile] = []
    for each in columns:
        start = found[-1]["places"][1] if found else 0
        marks = (
            (x, each.get(key))
            for x, key in (("text",) * 2, ("time",) * 2, ("category", "categories"))
        )
        kind = next((kind for kind, mark in marks if mark), "number")
        own: Profile = {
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


def profiled(
    columns: Sequence[Mapping[str, Any]],
    values: np.ndarray,
    sites: np.ndarray,
    sources: Sequence[int],
) -> list[Profile]:
    sizes = np.bincount(sites)
    largest = sorted(sources, key=lambda site: -sizes[site])[:_MOST_SITES]
    parts = [values[_evenly(np.flatnonzero(sites == site), _MOST_ROWS)] for site in largest]
    parts = [part for part in parts if len(part) >= 4 * _FEWEST_ROWS] or [np.concatenate(parts)]
    profiles = bare_profiles(columns)
    for profile in profiles:
        cells = [_cells(profile, part) for part in parts]
        profile["empty"] = max(float(np.isnan(each).mean()) for each in cells)
        if profile["kind"] == "text":
            continue
        if not (filled := [_Numbers.of(x) for x in cells if (~np.isnan(x)).sum() >= _FEWEST_ROWS]):
            continue
        rests = ([x for x in filled if x is not own] or [own] for own in filled)
        outside = (_outside(profile, own, rest) for own, rest in zip(filled, rests, strict=True))
        profile["outside"] = max(outside)
        if profile["kind"] != "category":
            profile |= _ranges(filled)
    return profiles


def _cells(profile: Profile, rows: np.ndarray) -> np.ndarray:
    start, end = profile["places"]
    if profile["kind"] == "text":  # Only its hash is here, which tells whether it is empty.
        return np.where(rows[:, start:end].any(1), 1, np.nan)
    return rows[:: math.ceil((end - start) / 16), start:end].ravel()


def _outside(profile: Profile, own: _Numbers, rest: Sequence[_Numbers]) -> float:
    if profile["kind"] == "category":
        return float((~np.isin(own.known, np.concatenate([x.known for x in rest]))).mean())
    return float(_beyond(own.known, min(x.low for x in rest), max(x.high for x in rest)).mean())


def _ranges(sites: Sequence[_Numbers]) -> Profile:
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


def leanings(
    predict: Callable[[np.ndarray], np.ndarray], vectors: np.ndarray, places: Sequence[list[int]]
) -> list[float]:
    """How far shuffling each column moves the answers, as shares. Very many go in groups."""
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
    profiles: Sequence[Profile],
    values: np.ndarray,
    labels: np.ndarray,
    sites: np.ndarray,
    rows: np.ndarray,
) -> None:
    """The paper's V and I. A column of categories has those of its most telling common value."""
    from selection.variation import measure

    rows = _evenly(rows, 5 * _MOST_ROWS)
    single = [x for x in profiles if x["places"][1] - x["places"][0] == 1]
    # Empty cells take no part, so columns go together if they have the same ones.
    batches: dict[bytes, list[tuple[Profile, np.ndarray]]] = defaultdict(list)
    for profile in sorted(single, key=lambda x: -x["leaning"])[:_MOST_MEASURED]:
        is_known = ~np.isnan(cells := values[rows, profile["places"][0]])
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


def add_medians(profiles: Sequence[Profile], values: np.ndarray) -> None:
    """Of the site that a model is adapted to."""
    values = values[_evenly(np.arange(len(values)), 5 * _MOST_ROWS)]
    for profile in (each for each in profiles if each["kind"] == "number"):
        if len(known := (cells := _cells(profile, values))[~np.isnan(cells)]):
            profile["adapted_median"] = float(np.median(known))


def drift(profiles: Sequence[Profile], values: np.ndarray) -> float:
    """From the site that a model is adapted to, in deviations, beyond what chance would give."""
    values, total = values[_evenly(np.arange(len(values)), _MOST_ROWS)], 0.0
    for each in (x for x in profiles if "adapted_median" in x and x.get("deviation")):
        if len(known := (cells := _cells(each, values))[~np.isnan(cells)]):
            distance = abs(np.median(known) - each["adapted_median"]) / each["deviation"]
            total += each["leaning"] * max(distance - 2 / math.sqrt(len(known)), 0)
    return total


def findings(
    profiles: Sequence[Profile], values: np.ndarray, strangers: Mapping[str, Counter[str]]
) -> list[Finding]:
    """The gravest first. `strangers` counts each column's unknown categories."""
    sample, found = values[_evenly(np.arange(len(values)), 5 * _MOST_ROWS)], []
    for profile in profiles if len(values) else ():
        cells, unknown = _cells(profile, sample), strangers.get(profile["name"], Counter())
        problems = [*_gaps(profile, cells, unknown, len(values)), *_oddities(profile, cells)]
        for problem, cause, extent, *stops in problems:
            leaning = profile["leaning"]
            harm = leaning * extent if math.isfinite(leaning) else extent / len(profiles)
            found.append(Finding(profile["name"], problem, cause, leaning, harm, *stops))
    return sorted(found, key=lambda each: (not each.is_unreadable, -each.harm))


def _gaps(
    profile: Profile, cells: np.ndarray, unknown: Counter[str], count: int
) -> Iterator[tuple]:
    lost, strange = float(np.isnan(cells).mean()), unknown.total() / count
    if strange > profile.get("outside", 0) + _MORE_OUTSIDE and count >= _FEWEST_ROWS:
        is_all = lost == 1 and unknown.total() >= _FEWEST_ROWS
        seen = some((f"'{name[:30]}'" for name, _ in unknown.most_common()), 3)
        # A model without profiles can't tell whether every site has categories of its own.
        stops = is_all and profile.get("empty", 1) < 1
        problem = f"has {'only ' * is_all}categories that the model never saw: {seen}"
        cause = f"They may be other spellings or codes of its own: {some(profile['categories'], 4)}"
        yield problem + f", in {strange:.0%} of rows" * (not is_all), cause, strange, stops
    if (empty := lost - strange) > profile.get("empty", 0.5) + _MORE_EMPTY:
        usual = (
            f", and in {profile['empty']:.0%} at most at a labelled site"
            if "empty" in profile
            else ""
        )
        cause = "It may not be collected there, or was lost in the export"
        yield f"is empty in {empty:.0%} of rows{usual}", cause, empty


def _oddities(profile: Profile, cells: np.ndarray) -> Iterator[tuple]:
    known = cells[~np.isnan(cells)].astype(np.float64)
    if not (len(known) and profile.get("deviation")):
        return
    low, high, deviation = profile["low"], profile["high"], profile["deviation"]
    usual = f"{low:.4g} to {high:.4g}"

    def extent(values: np.ndarray) -> float:
        off = np.median(np.abs(values - profile["median"])) / deviation
        return len(values) / len(cells) * min(max(off, 1), _MOST_LEVERAGE)

    is_beyond = _beyond(known, low, high)
    more_outside = is_beyond.mean() - profile["outside"] - 1 / math.sqrt(len(known))
    if profile["kind"] == "time":
        if more_outside > _MORE_OUTSIDE:
            yield "holds other times than the model saw", "A trend may not go on", is_beyond.mean()
        return
    if (code := _code(known[is_beyond], len(known))) is not None:
        coded, known = known[known == code], known[known != code]
        problem = (
            f"holds {code:g} in {len(coded) / len(cells):.1%} of rows, outside the usual {usual}"
        )
        yield problem, "That is likely a code for a missing value; empty those cells", extent(coded)
    elif factor := _factor(profile, known):
        shown = f"{factor:,.3g} times" if factor < 100 else f"{factor:,.0f} times"
        shown = (
            shown
            if factor > 1
            else f"1/{1 / factor:,.3g}"
            if factor > 0.01
            else f"1/{1 / factor:,.0f}"
        )
        is_far = abs(math.log(factor)) > math.log(_FAR_SCALE)
        # Values that the model has seen, and not far off, may be a desert's humidity.
        share = 1 if is_far else max(is_beyond.mean(), _OF_FAMILIAR_VALUES)
        cause = "That is likely another unit" + ", or another population" * (not is_far)
        yield (
            f"has values of about {shown} the usual size, which is {usual}",
            cause,
            share * extent(known),
        )
    elif more_outside > _MORE_OUTSIDE:
        problem = f"lies outside the usual {usual} in {is_beyond.sum() / len(cells):.0%} of rows"
        yield problem, "It may be another unit, or another population", extent(known[is_beyond])
    elif len(known) >= 30 and not np.ptp(known) and profile["alike"] < 0.8:
        yield f"is {known[0]:g} in every row", "That is likely a placeholder", extent(known)


def _code(beyond: np.ndarray, count: int) -> float | None:
    if not len(beyond):
        return None
    values, counts = np.unique(beyond, return_counts=True)
    code, times = float(values[counts.argmax()]), counts.max()
    # These may as well be measurements, so it takes many of them.
    is_common = times >= max(3, 0.05 * count) and 2 * times > len(beyond)
    is_plain = _CODE.fullmatch(f"{code:g}") and code != 99 and times >= 0.01 * count
    return code if is_plain or (is_common and code in (-1, 0, 99)) else None


def _factor(profile: Profile, known: np.ndarray) -> float:
    """0 unless the values are of another size than at any labelled site."""
    own, error = _magnitude(known)
    if not (profile["magnitudes"] and math.isfinite(own)):
        return 0
    least, most = profile["magnitudes"]
    # A few values tell their own spread badly.
    chance = 3 * error + 3 / np.count_nonzero(known)
    allowed = max(math.log(_OTHER_SCALE), most - least) + chance
    return math.exp(own - (least + most) / 2) if not least - allowed < own < most + allowed else 0
