"""Decide which values are black and white in images of more than 8 bits.

Decoding maps the range from black to white onto 0 to 255. A 16-bit image uses its type's whole
range. Integer and float images have no such range, so one is fitted for each domain.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmark.common.errors import UserError, join_first_few
from benchmark.data.names import append_example_paths

Range = Sequence[float]  # black, white
Ranges = Mapping[str, Range]  # by the type of a file's values
UINT16 = "16-bit"
INTEGER = "integer"
FLOAT = "floating-point"
# These are the conventional ranges, narrowest first. Hounsfield units are those of CT scans.
_UNSIGNED_RANGES = ((0, 1), (0, 255), (0, 65535))
_HOUNSFIELD = (-1024, 3071)
_SIGNED_RANGES = (*((-top, top) for top in (1, 4, 16, 64, 256)), _HOUNSFIELD, (-4096, 4096))
# Filters and resampling leave values outside a range, by up to this fraction of its width.
_OVERSHOOT = 0.25
# Images that span fewer of the 255 grey levels than this count as faint.
_MIN_GREY_LEVELS = 32
# A value of at least this size marks a pixel that has no data.
_NO_DATA_MAGNITUDE = 1e30


class ValueRange(NamedTuple):
    """The type and the range of one image's values."""

    type: str
    minimum: float
    low: float  # low and high leave out outliers, and a background of zeros
    high: float
    maximum: float


def zero_invalid_values(values: np.ndarray) -> np.ndarray:
    """Replace NaN, infinities and huge no-data markers with 0."""
    return np.where(np.abs(values) < _NO_DATA_MAGNITUDE, values, 0)


def value_range_of(value_type: str, values: np.ndarray) -> ValueRange | None:
    """Return the range of an image's values, or None for a blank image."""
    minimum, maximum = float(values.min()), float(values.max())
    valid = zero_invalid_values(values)
    if not (valid := valid[valid != 0]).size:
        return None
    return ValueRange(value_type, minimum, *_quantile_span(valid, valid, 0.01), maximum)


def _quantile_span(lows: np.ndarray, highs: np.ndarray, fraction: float) -> tuple[float, float]:
    """Return the `fraction` quantile of `lows` and the `1 - fraction` quantile of `highs`."""
    low = np.quantile(lows, fraction, method="higher")
    return float(low), float(max(low, np.quantile(highs, 1 - fraction, method="lower")))


def _common_span(files: Sequence[ValueRange]) -> tuple[float, float]:
    """Return the low and high values that cover most of the files."""
    lows, highs = np.array([(each.low, each.high) for each in files]).T
    return _quantile_span(lows, highs, 0.1)


def _is_within_limits(limits: Range, low: float, high: float) -> bool:
    """Return whether `low` and `high` lie within the limits, allowing some overshoot."""
    margin = _OVERSHOOT * (limits[1] - limits[0])
    return limits[0] - margin <= low and high <= limits[1] + margin


def _usual_range(value_type: str, low: float, high: float) -> Range:
    """Return the first conventional range that holds the values, or else a power of two."""
    if value_type == UINT16:
        return _UNSIGNED_RANGES[-1]
    ranges_to_try = _SIGNED_RANGES if low < -_OVERSHOOT * abs(high) else _UNSIGNED_RANGES
    if usual := next((each for each in ranges_to_try if _is_within_limits(each, low, high)), None):
        return usual
    top = 2.0 ** math.ceil(math.log2(max(-low, high)))
    return -top if low < 0 else 0, top


def range_of_single_image(value_type: str, values: np.ndarray) -> Range:
    """Return black and white for a single image that belongs to no data set."""
    if value_type == UINT16 or not (value_range := value_range_of(value_type, values)):
        return _UNSIGNED_RANGES[-1]
    usual = _usual_range(value_type, value_range.low, value_range.high)
    return (
        usual
        if usual in _UNSIGNED_RANGES
        else (zero_invalid_values(values).min(), zero_invalid_values(values).max())
    )


def to_eight_bits(values: np.ndarray, limits: Range) -> np.ndarray:
    black, white = map(float, limits)
    scaled = (zero_invalid_values(values) - black) * (255 / ((white - black) or 1))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


def check_range(limits: Range) -> None:
    if limits and not (
        len(limits) == 2 and -_NO_DATA_MAGNITUDE < limits[0] < limits[1] < _NO_DATA_MAGNITUDE
    ):
        raise UserError(
            "pixel_range is the value of black and then a higher one for white, such as "
            f"pixel_range=[0,4095], not {list(limits)}."
        )


def stated_ranges(limits: Range) -> Ranges:
    """Return the user's `pixel_range` for every type of value, or {} if it is not set."""
    return dict.fromkeys((UINT16, INTEGER, FLOAT), tuple(limits)) if limits else {}


def fit_pixel_ranges(files: Sequence[ValueRange]) -> Ranges:
    """Choose black and white for integer and float images, whose types don't define them.

    The choices are coarse, so that domains tend to agree.
    """
    by_type = {name: [each for each in files if each.type == name] for name in (INTEGER, FLOAT)}
    return {
        name: _usual_range(name, *_common_span(value_ranges))
        for name, value_ranges in by_type.items()
        if value_ranges
    }


def is_range_implied_by_file(value_range: ValueRange, ranges: Ranges) -> bool:
    """Return whether the file's own extremes, and so its hash, imply its range in `ranges`."""
    if value_range.type == UINT16:
        return UINT16 not in ranges
    containing_ranges = (
        each
        for each in _UNSIGNED_RANGES
        if each[0] <= value_range.minimum and value_range.maximum <= each[1]
    )
    return next(containing_ranges, None) == ranges[value_range.type]


def check_value_ranges(
    files: Mapping[str, Mapping[str, ValueRange]], ranges: Mapping[str, Ranges], is_stated: bool
) -> list[str]:
    """Return warnings of faint or clipped images, and of domains on different scales.

    `files` has each domain's values by path, and `ranges` its ranges. Faint images raise a
    UserError unless the user stated the range, since a guessed range must not make them dark.
    `is_stated` says whether they did, by the setting `pixel_range`.
    """
    faint, clipped = [], []
    domains_by_range: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    spans = []
    for domain, value_ranges in files.items():
        for name in sorted({each.type for each in value_ranges.values()}):
            of_type = {path: each for path, each in value_ranges.items() if each.type == name}
            black, white = limits = ranges[domain].get(name, _UNSIGNED_RANGES[-1])
            low, high = _common_span(list(of_type.values()))
            spans.append((low, high))
            domains_by_range[name][f"{black:g} to {white:g}"].append(domain)
            clipped += [
                path for path, x in of_type.items() if not _is_within_limits(limits, x.low, x.high)
            ]
            floor = 0 if 0 < low == high else low  # Masks have one value beside their zeros.
            if 255 * (high - floor) / (white - black) < _MIN_GREY_LEVELS:
                faint.append(f"{domain} ({low:g} to {high:g}, of {black:g} to {white:g})")
    if not spans:
        return []
    setting = _suggest_pixel_range(min(low for low, _ in spans), max(high for _, high in spans))
    warnings = [
        f"The domains' {name} images are read on different scales, each fitted to its own values: "
        f"{_list_ranges(by_range)}. If they are in one unit, set {setting}."
        for name, by_range in domains_by_range.items()
        if len(by_range) > 1
    ]
    if faint:
        warnings.append(
            f"The images of {len(faint):,} domain(s) have little contrast, under "
            f"{_MIN_GREY_LEVELS} levels of 255: {join_first_few(faint, 3)}. To use the whole "
            f"range, set {setting}."
        )
        if not is_stated:
            raise UserError(
                f"{warnings[-1]} If the low contrast is intended, set pixel_range to their full "
                "range."
            )
    if clipped:
        outside = (
            f"{len(clipped):,} image(s) reach far outside the pixel range, and are clipped. "
            "Rescale them, or set a wider pixel_range."
        )
        warnings.append(append_example_paths(outside, clipped))
    return warnings


def _list_ranges(domains_by_range: Mapping[str, list[str]]) -> str:
    """Return the first few ranges as text, each with the domains that have it."""
    phrases = (
        f"{limits} in {join_first_few(domains, 2)}" for limits, domains in domains_by_range.items()
    )
    return join_first_few(phrases, 3)


def _suggest_pixel_range(low: float, high: float) -> str:
    """Suggest a `pixel_range`. Whole numbers from near zero are rounded up to a bit depth."""
    if 0 <= low < high / 2 or 0 < low == high:
        low = 0
        high = 2 ** int(high).bit_length() - 1 if high.is_integer() else high
    return f"pixel_range=[{low:.6g},{high:.6g}]"
