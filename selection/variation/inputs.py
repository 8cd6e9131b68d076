"""Checking what the user passes, without copying the features or importing torch."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from benchmark.common.errors import UserError

_NUMERIC_KINDS = "biuf"  # NumPy's dtype kinds: Boolean, signed, unsigned and floating-point


@dataclass(frozen=True)
class LabelCodes:
    """A label or a domain for each sample, as an index into the sorted distinct values."""

    names: list[Any]  # the sorted distinct values
    codes: np.ndarray  # each sample's index into `names`


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def read_features(features: Any) -> tuple[Any, Sequence[Any]]:
    """Return the features as an array or a tensor [samples, features], and each feature's name."""
    names = None
    if is_tensor(features):
        if features.is_complex():
            raise UserError(f"features must be real numbers, not {features.dtype}")
        matrix = features.detach().to_dense()
    elif hasattr(features, "columns") and hasattr(features, "iloc"):
        matrix = _frame_values(features)
        names = list(features.columns)
    else:
        matrix = _array_values(features)
    shape = tuple(matrix.shape)
    if 0 in shape:
        raise UserError(f"features is empty: its shape is {shape}")
    if len(shape) != 2:
        hint = "; for one feature, use features[:, None]" if len(shape) == 1 else ""
        raise UserError(f"features must have shape [samples, features], not {shape}{hint}")
    return matrix, names or range(shape[1])


def _frame_values(frame: Any) -> np.ndarray:
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in _NUMERIC_KINDS:
            raise UserError(f"feature {name!r} must hold real numbers, not {dtype}")
    dtypes = set(frame.dtypes)
    if dtypes and all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return frame.to_numpy(dtype=np.result_type(*dtypes))
    return frame.to_numpy(dtype=np.float64, na_value=np.nan)


def _array_values(features: Any) -> np.ndarray:
    try:
        matrix = np.asarray(features)
        if matrix.dtype == object:
            matrix = matrix.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"features must be rows of numbers, all of one length ({error})") from error
    if matrix.dtype.kind not in _NUMERIC_KINDS:
        raise UserError(f"features must be real numbers, not {matrix.dtype}")
    return matrix


def read_column(values: Any, what: str, samples: int) -> LabelCodes:
    """Encode `labels` or `domains`, which must have one value for each row of the features.

    `what` names the argument in messages, and `samples` is the number of those rows.
    """
    try:
        column = np.asarray(values.tolist() if is_tensor(values) else values)
    except ValueError as error:
        raise UserError(f"{what} must hold one value for each sample") from error
    if column.ndim != 1:
        raise UserError(f"{what} must have shape [samples], not {column.shape}")
    if len(column) != samples:
        raise UserError(f"features has {samples} rows but {what} has {len(column)}")
    if column.dtype.kind in _NUMERIC_KINDS:
        distinct, codes = np.unique(column, return_inverse=True)
        _refuse_missing(distinct[-1:].tolist(), what)  # NaN sorts last.
        return LabelCodes(distinct.tolist(), codes)
    # Hashing text is faster than sorting it. A list is read as given, since NumPy would
    # turn a NaN among strings into the text "nan".
    items = values if isinstance(values, list | tuple) else column.tolist()
    try:
        seen = set(items)
    except TypeError as error:
        raise UserError(f"{what} must be text or numbers ({error})") from error
    _refuse_missing(list(seen), what)
    names = [name.item() if isinstance(name, np.generic) else name for name in seen]
    try:
        names.sort()
    except TypeError:
        names.sort(key=repr)
    code_of = {name: code for code, name in enumerate(names)}
    return LabelCodes(names, np.fromiter(map(code_of.__getitem__, items), np.intp, samples))


def _refuse_missing(names: list[Any], what: str) -> None:
    for name in names:
        # NaN differs from itself, and pandas' NA doesn't even give a truth value.
        if name is None or not isinstance(name == name, bool | np.bool_) or name != name:
            raise UserError(f"{what} has a missing value ({name}); drop those rows")


def source_mask(domains: LabelCodes, unseen: Any) -> np.ndarray:
    """Return a mask of the samples whose domain is not listed in `unseen`.

    `unseen` is the name of one domain that is not a source, or a collection of such names.
    """
    listed = unseen.tolist() if hasattr(unseen, "tolist") else unseen
    if isinstance(listed, str | bytes) or not hasattr(listed, "__iter__"):
        listed = [listed]
    is_source = np.ones(len(domains.names), bool)
    for name in listed:
        if name not in domains.names:
            raise UserError(f"unseen domain {name!r} is not among {domains.names}")
        is_source[domains.names.index(name)] = False
    return is_source[domains.codes]


def require_positive_integer(value: Any, what: str) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise UserError(f"{what} must be a whole number of at least 1, not {value!r}")
