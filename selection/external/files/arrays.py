"""Features from files of named arrays: npz and safetensors."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from benchmark.common.errors import UserError
from benchmark.common.tables import DAMAGED
from benchmark.store.files import check_version
from selection.external.files.samples import IS_VALIDATION, FeatureFile, Names

_NUMPY_TYPES = {
    "BOOL": "?",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}


def read_npz(path: Path, names: Names) -> FeatureFile:
    def array(name: str) -> np.ndarray:
        try:
            return archive[name]
        except ValueError as error:
            if "pickle" not in str(error):
                raise UserError(DAMAGED) from None
            raise UserError(
                f"The array '{name}' holds Python objects, and reading those can run code. Save "
                f"it again as np.asarray({name}, dtype=str) for text, or dtype=float for numbers."
            ) from None

    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            if not all(member.endswith(".npy") for member in archive.zip.namelist()):
                raise UserError(
                    "It is an archive, a workbook or a torch.save file. Save the features as npz, "
                    "safetensors, Parquet or CSV."
                )
            return _samples(archive.files, array, names)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise UserError(DAMAGED) from None


def read_safetensors(path: Path, names: Names) -> FeatureFile:
    try:
        if path.name.endswith(".sources.safetensors"):
            with safetensors.safe_open(path, framework="numpy") as file:
                check_version(path, (file.metadata() or {}).get("format_version", 1))
        tensors = dict(safetensors.deserialize(path.read_bytes()))
    except safetensors.SafetensorError:
        raise UserError(DAMAGED) from None
    return _samples(sorted(tensors), lambda name: _decoded(name, tensors[name]), names)


def _decoded(name: str, tensor: dict[str, Any]) -> np.ndarray:
    kind = tensor["dtype"]
    if kind == "BF16":  # NumPy has no such type, but it is the upper half of a float32.
        values = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif kind in _NUMPY_TYPES:
        values = np.frombuffer(tensor["data"], _NUMPY_TYPES[kind])
    else:
        raise UserError(f"The array '{name}' has the type {kind}. Save it as float32.")
    return values.reshape(tensor["shape"])


def _samples(
    present: Sequence[str], array: Callable[[str], np.ndarray], names: Names
) -> FeatureFile:
    features, labels, domains = (
        array(names.find(part, present, "array")) for part in ("features", "labels", "domains")
    )
    is_validation = array(IS_VALIDATION) if IS_VALIDATION in present else None
    return FeatureFile(
        _squeezed(features, 2),
        _squeezed(_as_text(labels), 1),
        _squeezed(_as_text(domains), 1),
        is_validation=is_validation,
    )


def _squeezed(array: np.ndarray, ndim: int) -> np.ndarray:
    """A pooling layer leaves [n, d, 1, 1], and a data frame's column may be [n, 1]."""
    is_padded = all(size == 1 for size in array.shape[ndim:])
    return array.reshape(array.shape[:ndim]) if is_padded else array


def _as_text(array: np.ndarray) -> np.ndarray:
    return np.char.decode(array, "utf-8", "backslashreplace") if array.dtype.kind == "S" else array
