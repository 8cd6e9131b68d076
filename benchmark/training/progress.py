"""Record a run's progress: a checkpoint to resume from, and TensorBoard's curves.

A *checkpoint* here is the state from which a stopped run resumes, and not a candidate.
"""

import io
import pickle
import shutil
import sys
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from benchmark.common.errors import UserError
from benchmark.common.files import write_bytes
from benchmark.store.files import FORMAT_VERSION, check_version
from benchmark.store.runs import RunFolder


def save_checkpoint(folder: RunFolder, state: dict[str, Any]) -> None:
    """Save the training state. Batches follow from the step, so no data loader is saved."""
    # Through memory, because torch reports a full disk as a puzzling RuntimeError.
    buffer = io.BytesIO()
    # "files" holds the size of each array file that the run has written, to detect a cut-off one.
    torch.save({**state, "format_version": FORMAT_VERSION, "files": folder.file_sizes()}, buffer)
    write_bytes(folder.checkpoint_path, buffer.getbuffer())


def load_checkpoint(folder: RunFolder) -> dict[str, Any] | None:
    """Load the checkpoint, or return None if it is missing, or it or a result is damaged.

    A *result* is a file that the run wrote before the checkpoint, such as its predictions.
    """
    if not folder.checkpoint_path.exists():
        return None
    try:
        state = torch.load(folder.checkpoint_path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError, KeyError, IndexError):
        print("The checkpoint is damaged; training from the start.", file=sys.stderr)
        return None
    check_version(folder.checkpoint_path, state.get("format_version"))
    return state if folder.is_intact(state["files"]) else None


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise UserError("tensorboard=true needs its package. Run: pip install tensorboard")


class TensorBoardLog:
    """A TensorBoard writer, which writes nothing if it has no folder.

    A *point* holds a "step" and the values that were logged at it, by name. `earlier` are the
    points from before a run resumed, which are written again.
    """

    def __init__(self, folder: Path | None, earlier: Iterable[Mapping[str, float]]) -> None:
        self._writer = None
        if folder:
            from torch.utils.tensorboard import SummaryWriter

            # A killed run has written past its checkpoint.
            shutil.rmtree(folder, ignore_errors=True)
            self._writer = SummaryWriter(str(folder))
        for point in earlier:
            self.add(point)

    def add(self, point: Mapping[str, float]) -> None:
        if self._writer:
            for name in point.keys() - {"step"}:
                self._writer.add_scalar(name, point[name], point["step"])
            self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
