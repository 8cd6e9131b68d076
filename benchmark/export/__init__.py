"""A trained candidate as a folder of its own, which predicts without the sweep or a download."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchmark.export.model import ExportedModel

__all__ = ["load"]


def load(
    path: str | os.PathLike[str], device: str = "auto", *, import_algorithm: bool = False
) -> "ExportedModel":
    """The model in a folder that `shiftbed export` wrote.

    A model that was trained with a user's own algorithm names the module that defines it.
    Importing a module runs it, so that needs `import_algorithm=True`.
    """
    from benchmark.export.loading import load_model  # Late, so that --help needs no torch.

    return load_model(Path(path), device, import_algorithm)
