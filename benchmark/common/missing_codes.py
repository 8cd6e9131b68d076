"""Numbers such as -9999, which stand for a missing value and not for a measurement."""

import re

import numpy as np

# This matches repeated digits (99, -9999, 888, 777), 16-bit limits, huge numbers, and -9.
_USUAL_CODE = re.compile(r"-?(9{2,}(\.9+)?|8{3,}|7{3,}|32767|32768|65535|.*e\+[23]\d)|-9")


def looks_like_code(value: float) -> bool:
    """Return whether a number is one that commonly stands for a missing value."""
    # Seven digits hide the rounding of float32, and fifteen keep a long code such as 99999999.
    return any(_USUAL_CODE.fullmatch(f"{value:.{digits}g}") for digits in (7, 15))


def find_missing_codes(values: np.ndarray) -> list[float]:
    """Return the usual codes that lie apart from all of a column's other values.

    A code lies apart if its distance from them exceeds their whole range, or if it is negative and
    none of them is.
    """
    not_nan = values[~np.isnan(values)]
    if not len(not_nan) or not any(map(looks_like_code, (not_nan.min(), not_nan.max()))):
        return []
    distinct = np.unique(not_nan).tolist()
    measurements = [value for value in distinct if not looks_like_code(value)]
    if len(measurements) < 2:
        return []
    low, high = measurements[0], measurements[-1]
    lowest_plausible = 0 if low >= 0 else low - (high - low)
    highest_plausible = high + (high - low)
    return [value for value in distinct if not lowest_plausible <= value <= highest_plausible]
