"""Read what `torch.save` wrote, without running any code that the file names."""

import argparse
import pickle
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.common.errors import UserError


def read_torch_file(path: Path) -> Any:
    """Load a file that holds only tensors, arrays, plain values and argparse namespaces.

    Error messages call the file "it", and leave naming the file to the caller.
    """
    import torch

    # A pickle calls these two functions to rebuild NumPy's arrays and scalars.
    rebuild_array = np.zeros(1).__reduce__()[0]
    rebuild_scalar = np.float64().__reduce__()[0]
    allowed: list[Any] = [argparse.Namespace, np.ndarray, np.dtype, rebuild_array, rebuild_scalar]
    # These are NumPy's codes for booleans, integers, floats and strings.
    allowed += [type(np.dtype(code)) for code in "?bhilqBHILQefdU"]
    # NumPy 2 moved these functions, and a file names them as the version that wrote it did.
    for rebuild, core in product((rebuild_array, rebuild_scalar), ("core", "_core")):
        allowed.append((rebuild, f"numpy.{core}.multiarray.{rebuild.__name__}"))  # type: ignore[union-attr]
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A file of another kind can raise nearly anything.
        # GLOBAL is pickle's instruction to import a class or a function.
        has_objects = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        cause = "is not what torch.save writes, or is damaged"
        if has_objects:
            cause = "holds Python objects, and reading those can run code"
        raise UserError(
            f"It {cause}. Save only its tensors, with safetensors or as in "
            "torch.save(model.state_dict(), FILE)."
        ) from None
