"""A run's whole state between two steps. Batches follow from the step, so no loader is saved."""

import io
import pickle
import sys
from typing import Any

import torch

from benchmark.common.files import write_bytes
from benchmark.store.files import FORMAT_VERSION, check_version
from benchmark.store.runs import RunFolder


def save_checkpoint(folder: RunFolder, state: dict[str, Any]) -> None:
    # Through memory, because torch reports a full disk as a puzzling RuntimeError.
    buffer = io.BytesIO()
    torch.save({**state, "format_version": FORMAT_VERSION, "files": folder.file_sizes()}, buffer)
    write_bytes(folder.checkpoint_path, buffer.getbuffer())


def load_checkpoint(folder: RunFolder) -> dict[str, Any] | None:
    """None if there is none, or if it or a result written before it is damaged."""
    if not folder.checkpoint_path.exists():
        return None
    try:
        state = torch.load(folder.checkpoint_path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError, KeyError, IndexError):
        print("The checkpoint is damaged; training from the start.", file=sys.stderr)
        return None
    check_version(folder.checkpoint_path, state.get("format_version"))
    return state if folder.is_whole(state["files"]) else None
