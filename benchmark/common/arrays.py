"""The one reader of users' named arrays, as NumPy, torch, MATLAB and safetensors save them.

Its error messages call the file "it", and leave naming the file to the caller.

An array's *role* is what it holds: features, labels, domains or groups. *Siblings* are .npy files
in one folder whose names differ only in the word for the role.
"""

import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from benchmark.common.errors import UserError
from benchmark.common.tables import DAMAGED
from benchmark.common.torch_files import read_torch_file

# Accepted names, the likeliest first: `label` is preferred to `class`, and both to `y`.
# "fea", "fts" and "gnd" (ground truth) are customary in MATLAB files.
SPELLINGS = {
    "features": (
        ("features", "feature"),
        ("embeddings", "embedding", "feats", "feat", "feas", "fea", "fts"),
        ("x",),
    ),
    "labels": (("labels", "label"), ("classes", "class"), ("y",), ("targets", "gnd")),
    "domains": (("domains", "domain"), ("environments", "environment", "envs", "env")),
    "groups": (("groups", "group"),),
}
_REMEDY = "Save it with np.savez(FILE, features=..., labels=..., domains=...)."
_WORD_FOR_FEATURES = re.compile(
    rf"(?i)(?<![a-z])({'|'.join(chain(*SPELLINGS['features']))})(?![a-z])"
)
# This maps safetensors' names of types to NumPy's.
_NUMPY_TYPES = {
    "BOOL": "?",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
# It maps each array's name to a function that loads it, so that unused arrays are never read.
NamedArrays = dict[str, Callable[[], np.ndarray]]


def read_named_arrays(path: Path) -> NamedArrays | None:
    """Return a lazy loader for each array in a file, or None for another kind of file.

    The format is detected from the content, not from the file's name.
    """
    with path.open("rb") as file:
        first_bytes = file.read(9)
    # safetensors begins with an 8-byte length and then JSON. This test comes first, because that
    # length can look like another format's signature.
    if first_bytes[4:] == b"\0\0\0\0{":
        return _from_safetensors(path)
    if first_bytes.startswith(b"\x93NUMPY"):
        return _with_siblings(path)
    if first_bytes.startswith(b"MATLAB"):
        return _from_matlab(path)
    if first_bytes.startswith(b"\x80"):
        raise UserError(f"It is a pickle, and reading one can run code. {_REMEDY}")
    # These begin a zip archive, which both torch.save and np.savez write.
    if first_bytes.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        if _is_torch_file(path):
            return _from_torch(path)
        with _open_npz(path) as archive:
            return {name: partial(_from_npz, path, name) for name in archive.files}
    return None


def _from_safetensors(path: Path) -> NamedArrays:
    try:
        tensors = dict(safetensors.deserialize(path.read_bytes()))
    except safetensors.SafetensorError:
        raise UserError(DAMAGED) from None
    return {name: partial(_decode_safetensor, name, tensors[name]) for name in sorted(tensors)}


def matching_names(role: str, present: Collection[str]) -> list[str]:
    """Return the names in `present` that best match features, labels, domains or groups."""
    by_preference = (
        [x for x in present if x.strip().casefold() in each] for each in SPELLINGS[role]
    )
    return next(filter(None, by_preference), [])


def find_sibling_files(path: Path) -> dict[str, Path]:
    """Find the files that go with art_features.npy, such as art_labels.npy, art_domains.npy."""
    if path.suffix != ".npy" or not _WORD_FOR_FEATURES.search(path.stem):
        return {}
    siblings = {each.name.casefold(): each for each in path.parent.glob("*.npy")}
    return {
        role: siblings[name]
        for role in ("labels", "domains", "groups")
        for word in reversed([*chain(*SPELLINGS[role])])
        if (name := _WORD_FOR_FEATURES.sub(word, path.name).casefold()) in siblings
    }


def _with_siblings(path: Path) -> NamedArrays:
    """Return loaders for a .npy file of features, and for the files of labels beside it."""

    def read(file: Path) -> np.ndarray:
        try:
            return np.load(file, allow_pickle=False)
        except (ValueError, EOFError):
            raise UserError(f"{file.name} is damaged, or holds Python objects. {_REMEDY}") from None

    return {
        role: partial(read, file)
        for role, file in {"features": path, **find_sibling_files(path)}.items()
    }


def _from_matlab(path: Path) -> NamedArrays:
    from scipy.io import loadmat

    try:
        variables = loadmat(path)
    except NotImplementedError:
        raise UserError(
            "It is in MATLAB's format 7.3. Save it again with save(FILE, '-v7')."
        ) from None
    except Exception:  # The reader fails on damaged files in every way.
        raise UserError(DAMAGED) from None
    dense = {name: x.toarray() if hasattr(x, "toarray") else x for name, x in variables.items()}
    return {name: partial(np.asarray, x) for name, x in dense.items() if name[:2] != "__"}


def _is_torch_file(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.endswith("/data.pkl") for name in archive.namelist())
    return False


def _from_torch(path: Path) -> NamedArrays:
    def as_array(value: Any) -> np.ndarray:
        if isinstance(value, list) and value and hasattr(value[0], "detach"):
            raise UserError("It holds a list of tensors. Join them with torch.cat, and save that.")
        is_float_tensor = hasattr(value, "detach") and value.is_floating_point()
        return np.asarray(value.detach().float() if is_float_tensor else value)

    if isinstance(content := read_torch_file(path), tuple | list):
        content = dict(zip(("features", "labels", "domains"), content, strict=False))
    named = content.items() if isinstance(content, Mapping) else [("features", content)]
    return {str(name): partial(as_array, value) for name, value in named}


def reshape_by_sample(features: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Return features as [sample, width], followed by labels or domains as [sample].

    It transposes features whose samples lie along the other axis, decodes one-hot labels, and
    averages feature maps.
    """
    columns = []
    for values in others:
        values = values.ravel() if values.ndim and values.size == max(values.shape) else values
        is_one_hot = (
            values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()
        )
        columns.append(values.argmax(1) if is_one_hot else values)
    if features.ndim == 4 and features.dtype.kind == "f" and features.shape[2] == features.shape[3]:
        features = features.mean((2, 3))
    features = squeeze_trailing_axes(features, 2)
    is_transposed = (
        columns
        and features.ndim == 2
        and features.shape[:1] != columns[0].shape == features.shape[1:]
    )
    return [features.T if is_transposed else features, *columns]


@contextmanager
def _open_npz(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            if not all(member.endswith(".npy") for member in archive.zip.namelist()):
                raise UserError(
                    "It is an archive or a workbook. Unpack an archive, and save a workbook as CSV."
                )
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise UserError(DAMAGED) from None


def _from_npz(path: Path, name: str) -> np.ndarray:
    with _open_npz(path) as archive:
        try:
            array = archive[name]
        except ValueError as error:
            if "pickle" not in str(error):
                raise UserError(DAMAGED) from None
            raise UserError(
                f"The array '{name}' holds Python objects, and reading those can run code. Save it "
                f"again as np.asarray({name}, dtype=str) for text, or dtype=float for numbers."
            ) from None
    return np.char.decode(array, "utf-8", "backslashreplace") if array.dtype.kind == "S" else array


def _decode_safetensor(name: str, tensor: dict[str, Any]) -> np.ndarray:
    """Convert one deserialised safetensors entry to an array."""
    dtype = tensor["dtype"]
    if dtype == "BF16":  # NumPy has no such type, but it is the upper half of a float32.
        values = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif dtype in _NUMPY_TYPES:
        values = np.frombuffer(tensor["data"], _NUMPY_TYPES[dtype])
    else:
        raise UserError(f"The array '{name}' has the type {dtype}. Save it as float32.")
    return values.reshape(tensor["shape"])


def squeeze_trailing_axes(array: np.ndarray, ndim: int) -> np.ndarray:
    """Drop the axes after the first `ndim` if they all have size 1.

    A pooling layer leaves [n, d, 1, 1], and a data frame's column may be [n, 1].
    """
    is_padded = all(size == 1 for size in array.shape[ndim:])
    return array.reshape(array.shape[:ndim]) if is_padded else array
