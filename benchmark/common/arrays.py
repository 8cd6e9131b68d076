"""The one reader of users' named arrays: npz and safetensors. Its errors speak of "it"."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from benchmark.common.errors import UserError
from benchmark.common.tables import DAMAGED

_NUMPY_TYPES = {
    "BOOL": "?",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
# Each array is read only when it is called for, since a file may hold others of any size or type.
NamedArrays = dict[str, Callable[[], np.ndarray]]


def read_named_arrays(path: Path) -> NamedArrays | None:
    """None for a file of another kind. The content tells, not the name."""
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith((b"\x93NUMPY", b"\x80")):
        raise UserError(
            "It is a single array or a pickle. Save it with "
            "np.savez(FILE, features=..., labels=..., domains=...)."
        )
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with _npz(path) as archive:
            return {name: partial(_from_npz, path, name) for name in archive.files}
    if start[4:] != b"\0\0\0\0{":  # The length of a JSON header, and its first letter.
        return None
    try:
        tensors = dict(safetensors.deserialize(path.read_bytes()))
    except safetensors.SafetensorError:
        raise UserError(DAMAGED) from None
    return {name: partial(_decoded, name, tensors[name]) for name in sorted(tensors)}


@contextmanager
def _npz(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            if not all(member.endswith(".npy") for member in archive.zip.namelist()):
                raise UserError(
                    "It is an archive, a workbook or a torch.save file. Unpack an archive, and "
                    "save the others as CSV, Parquet, npz or safetensors."
                )
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise UserError(DAMAGED) from None


def _from_npz(path: Path, name: str) -> np.ndarray:
    with _npz(path) as archive:
        try:
            array = archive[name]
        except ValueError as error:
            if "pickle" not in str(error):
                raise UserError(DAMAGED) from None
            raise UserError(
                f"The array '{name}' holds Python objects, and reading those can run code. Save "
                f"it again as np.asarray({name}, dtype=str) for text, or dtype=float for numbers."
            ) from None
    return np.char.decode(array, "utf-8", "backslashreplace") if array.dtype.kind == "S" else array


def _decoded(name: str, tensor: dict[str, Any]) -> np.ndarray:
    kind = tensor["dtype"]
    if kind == "BF16":  # NumPy has no such type, but it is the upper half of a float32.
        values = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif kind in _NUMPY_TYPES:
        values = np.frombuffer(tensor["data"], _NUMPY_TYPES[kind])
    else:
        raise UserError(f"The array '{name}' has the type {kind}. Save it as float32.")
    return values.reshape(tensor["shape"])


def squeezed(array: np.ndarray, ndim: int) -> np.ndarray:
    """A pooling layer leaves [n, d, 1, 1], and a data frame's column may be [n, 1]."""
    is_padded = all(size == 1 for size in array.shape[ndim:])
    return array.reshape(array.shape[:ndim]) if is_padded else array
