"""The numbers in lines of a CSV, read in one pass and several times as quickly as by Arrow."""

from functools import partial

import numpy as np
from numpy import uint64

from benchmark.common.compiling import compiled

_QUOTE, _LINE_FEED, _RETURN, _MINUS, _PLUS, _POINT, _ZERO, _E, _SPACE = b'"\n\r-+.0e '
# Usual ways to write an empty cell, each as one whole number.
_EMPTY = tuple(int.from_bytes(x) for x in b"NA N/A NaN nan NULL null ?".split())
_LONGEST_EMPTY, _MOST_POWER, _MOST_DIGITS = 4, 99, 10**18
_POWERS = np.array([float(10**x) for x in range(_MOST_POWER + 1)])


def parted(
    lines: bytes, delimiter: str, is_number: list[bool]
) -> tuple[np.ndarray, np.ndarray] | None:
    """float32 [column, row], with NaN for an empty cell; and the lines with the other columns
    alone, each followed by the delimiter. None if a line or a number is not plain.
    """
    text = np.frombuffer(lines if lines.endswith(b"\n") else lines + b"\n", np.uint8)
    numbers = np.empty((sum(is_number), np.count_nonzero(text == _LINE_FEED)), np.float32)
    rest = np.empty(len(text) + numbers.shape[1], np.uint8)
    size = _part(text, ord(delimiter), np.array(is_number), numbers, rest)
    return None if size < 0 else (numbers, rest[:size])


@partial(compiled, fastmath=False)  # So that -0 keeps its sign, as it does with Arrow.
def _part(
    text: np.ndarray, delimiter: int, is_number: np.ndarray, numbers: np.ndarray, rest: np.ndarray
) -> int:
    """The size of `rest`, or -1. No loop passes a line feed, so none leaves the text."""

    def byte(at: int) -> int:
        return text[uint64(at)]  # Unsigned, so that numba need not test it for wrapping round.

    def is_digit(at: int) -> bool:
        return bool(uint64(byte(at) - _ZERO) < uint64(10))

    def is_end(at: int) -> bool:
        return byte(at) in (delimiter, _LINE_FEED, _RETURN)

    at = size = 0
    for row in range(numbers.shape[1]):
        place = 0
        for column in range(len(is_number)):
            start, is_quoted = at, byte(at) == _QUOTE
            if not is_number[column]:
                at += is_quoted
                while is_quoted and byte(at) != _QUOTE:
                    if byte(at) == _LINE_FEED:
                        return -1
                    at += 1
                while not is_end(at):
                    at += 1
                for each in range(start, at):
                    rest[uint64(size + each - start)] = byte(each)
                size += at - start + 1
                rest[size - 1] = delimiter
            else:
                start = at = at + is_quoted
                is_negative = byte(at) == _MINUS
                at += is_negative
                first, digits, power = at, 0, 0
                while is_digit(at) and digits < _MOST_DIGITS // 10:
                    digits, at = 10 * digits + byte(at) - _ZERO, at + 1
                has_point = byte(at) == _POINT
                at += has_point
                while has_point and is_digit(at):
                    if digits < _MOST_DIGITS // 10:  # Later ones are lost on a float32.
                        digits, power = 10 * digits + byte(at) - _ZERO, power - 1
                    at += 1
                if at - first > has_point:
                    if byte(at) | _SPACE == _E:
                        sign = -1 if byte(at + 1) == _MINUS else 1
                        at += 1 + (byte(at + 1) in (_MINUS, _PLUS))
                        if not is_digit(at):
                            return -1
                        exponent = 0
                        while is_digit(at) and exponent <= _MOST_POWER:
                            exponent, at = 10 * exponent + byte(at) - _ZERO, at + 1
                        power += sign * exponent
                    if abs(power) > _MOST_POWER:
                        return -1
                    value = digits * _POWERS[power] if power > 0 else digits / _POWERS[-power]
                    if value > np.finfo(np.float32).max:
                        return -1
                    numbers[uint64(place), uint64(row)] = value * (1 - 2 * is_negative)
                else:
                    at, word = start, 0
                    while at - start < _LONGEST_EMPTY and not (is_end(at) or byte(at) == _QUOTE):
                        word, at = 256 * word + byte(at), at + 1
                    if at > start and (word not in _EMPTY or not byte(start)):
                        return -1
                    numbers[uint64(place), uint64(row)] = np.nan
                if is_quoted and byte(at) != _QUOTE:
                    return -1
                at, place = at + is_quoted, place + 1
            is_last = column == len(is_number) - 1
            at += is_last and byte(at) == _RETURN
            if byte(at) != (_LINE_FEED if is_last else delimiter):
                return -1
            at += 1
        rest[size] = _LINE_FEED
        size += 1
    return size
