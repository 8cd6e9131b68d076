"""A run's curves as TensorBoard events."""

import shutil
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path

from benchmark.common.errors import UserError


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise UserError("tensorboard=true needs its package. Run: pip install tensorboard")


class Board:
    """Without a folder it writes nothing."""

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
