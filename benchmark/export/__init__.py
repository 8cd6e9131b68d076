"""A trained candidate as a folder of its own, which predicts without the sweep or a download."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchmark.export.model import Model

__all__ = ["load"]


def load(
    path: str | os.PathLike[str],
    device: str = "auto",
    *,
    import_algorithm: bool = False,
    pixel_range: Sequence[float] = (),
) -> "Model":
    """The model in a folder that `shiftbed export` wrote.

    A model that was trained with a user's own algorithm names the module that defines it.
    Importing a module runs it, so that needs `import_algorithm=True`.
    `pixel_range` is black and white in the images of more than 8 bits that it will be given.
    """
    # Late, so that --help needs no torch.
    from benchmark.data.ranges import check_range
    from benchmark.export import folder, model

    check_range(pixel_range)
    try:
        stored = folder.read_folder(Path(path))
        found = model.Model(*stored, "cpu", import_algorithm, pixel_range)
        if not (found.is_blend and device in ("auto", "cpu")):
            from benchmark.devices import find_device

            found = replace(found, device=find_device(device))
        found.blend if found.is_blend else found.module  # noqa: B018  So that a fault shows now.
    except (KeyError, TypeError) as error:
        raise folder.damaged(Path(path, folder.DESCRIPTION)) from error
    return found
