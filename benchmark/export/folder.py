"""An export's files: a description in JSON, and weights in safetensors."""

import copy
import os
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.common.errors import UserError
from benchmark.common.files import PARTIAL_SUFFIX, file_digest
from benchmark.store.files import DamagedFileError, read_arrays, read_json, write_arrays, write_json

DESCRIPTION = "model.json"
TRAINED = "model.safetensors"
FROZEN = "backbone.safetensors"
ADAPTED = "adapted.safetensors"
Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Export:
    """An ensemble's description has its `members`' descriptions, and each says by which `prefix`
    and `encoder` its tensors' names begin. A single model is its own only member.
    """

    description: dict[str, Any]
    weights: dict[str, Arrays]  # by file

    @property
    def members(self) -> list[dict[str, Any]]:
        return self.description.get("members", [self.description])

    def in_fp32(self) -> "Export":
        export = Export(copy.deepcopy(self.description), self.weights)
        for protocol in (member["config"]["protocol"] for member in export.members):
            protocol["precision"] = "fp32"
            protocol.pop("embedding_precision", None)
        return export

    def tensors(self, file: str, prefix: str) -> Arrays:
        arrays = self.weights.get(file, {}).items()
        return {name.removeprefix(prefix): each for name, each in arrays if name.startswith(prefix)}


def of_input(preprocessing: Mapping[str, Any]) -> dict[str, Any]:
    """What says how to make a model's input, without what the model does to it itself."""
    return {key: x for key, x in preprocessing.items() if key not in ("mean", "std", "encoding")}


def check_free(path: Path) -> None:
    if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} already exists. Remove it, or name a new folder.")


def write_export(path: Path, export: Export, extras: Mapping[str, bytes] | None = None) -> None:
    """All of it or nothing. `extras` are further files."""
    check_free(path)
    path = path.resolve()
    # An empty folder is filled and not replaced, since it may be a shell's working folder.
    parent = path if path.exists() else path.parent
    partial = parent / f".export.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
    try:
        for name, arrays in export.weights.items():
            write_arrays(partial / name, arrays)
        for name, content in (extras or {}).items():
            (partial / name).write_bytes(content)
        digests = {name: file_digest(partial / name) for name in export.weights}
        write_json(partial / DESCRIPTION, {**export.description, "sha256": digests})
        if parent == path:
            for name in (*export.weights, *(extras or {}), DESCRIPTION):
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


def read_export(path: Path) -> Export:
    description, weights = read_description(path), {}
    for name in (TRAINED, FROZEN, ADAPTED):
        if expected := description.get("sha256", {}).get(name):
            if not (path / name).is_file() or file_digest(path / name) != expected:
                raise damaged(path / name)
            weights[name] = read_arrays(path / name)
        elif name == TRAINED or (path / name).exists():
            raise damaged(path / DESCRIPTION)
    return Export(description, dict(weights))
