"""An export's files: a description in JSON, and weights in safetensors."""

import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.common.errors import UserError
from benchmark.common.files import PARTIAL_SUFFIX, file_digest
from benchmark.store.files import DamagedFileError, read_arrays, read_json, write_arrays, write_json

DESCRIPTION = "model.json"
TRAINED = "model.safetensors"
FROZEN = "backbone.safetensors"
Arrays = Mapping[str, np.ndarray]


def check_free(path: Path) -> None:
    if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} already exists. Remove it, or name a new folder.")


def write_export(path: Path, description: Mapping[str, Any], weights: Mapping[str, Arrays]) -> None:
    """All of it or nothing."""
    check_free(path)
    path = path.resolve()
    # An empty folder is filled and not replaced, since it may be a shell's working folder.
    parent = path if path.exists() else path.parent
    partial = parent / f".export.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
    try:
        for name, arrays in weights.items():
            write_arrays(partial / name, arrays)
        digests = {name: file_digest(partial / name) for name in weights}
        write_json(partial / DESCRIPTION, {**description, "sha256": digests})
        if parent == path:
            for name in (*weights, DESCRIPTION):
                (partial / name).rename(path / name)
        else:
            partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is missing, cut off or changed. Copy or export the model again.")


def read_description(path: Path) -> dict[str, Any]:
    if not (path / DESCRIPTION).is_file():
        raise UserError(
            f"{path} is not an exported model: it has no {DESCRIPTION}. "
            "Give the folder that shiftbed export wrote."
        )
    try:
        return read_json(path / DESCRIPTION)
    except DamagedFileError:
        raise damaged(path / DESCRIPTION) from None


def read_weights(path: Path, name: str, description: Mapping[str, Any]) -> Arrays:
    file = path / name
    if not file.is_file() or file_digest(file) != description["sha256"][name]:
        raise damaged(file)
    return read_arrays(file)
