"""Opening a model's folder, for `shiftbed.load`, `predict` and `check`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmark.data.ranges import check_range
from sweeps.deploy.model import folder
from sweeps.deploy.model.saved_model import Model


def load(
    path: str | os.PathLike[str],
    device: str = "auto",
    *,
    import_algorithm: bool = False,
    pixel_range: Sequence[float] = (),
) -> Model:
    """Return the model in a folder that `shiftbed export` or `shiftbed deploy` wrote.

    A model that was trained with a user's own algorithm names the module that defines it.
    Importing a module runs it, so that needs `import_algorithm=True`.
    `pixel_range` is black and white in the images of more than 8 bits that it will be given.
    """
    check_range(pixel_range)
    try:
        description, weights = folder.read_folder(Path(path))
        model = Model(description, weights, "cpu", import_algorithm, pixel_range)
        model = replace(model, device=model.predictor_class.resolve_device(device))
        model.predictor  # noqa: B018  Building it now shows any fault in the folder.
    except (KeyError, TypeError) as error:
        raise folder.damaged_file_error(Path(path, folder.DESCRIPTION)) from error
    return model
