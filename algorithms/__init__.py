"""Training algorithms. They work on tensors, and know nothing of files, configs or selection.

These names serve to write an `Algorithm`:

- `Task` holds the problem's sizes. `risk` is the mean loss, and `risks` is each domain's.
- `Terms` are named scalars for the log, and a `Loss` is the total to minimise with its `Terms`.
- `Switch` is a penalty weight that changes at one step.
- `hyper` declares a field of `Hyperparameters`. `uniform`, `log_uniform` and `one_of` give its
  distribution in a random search.
- `feature_maps` collects the outputs of a backbone's stages, and `stage_widths` counts their
  channels. `FrozenCopy` is a copy of a network that is not trained.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from algorithms.base import Algorithm, Loss, Switch, Task, Terms, risk, risks
    from algorithms.common import AlgorithmError
    from algorithms.hyperparameters import Hyperparameters, hyper, log_uniform, one_of, uniform
    from algorithms.maps import feature_maps, stage_widths
    from algorithms.networks import FrozenCopy
    from algorithms.registry import ALGORITHMS, find_algorithm

__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "AlgorithmError",
    "FrozenCopy",
    "Hyperparameters",
    "Loss",
    "Switch",
    "Task",
    "Terms",
    "feature_maps",
    "find_algorithm",
    "hyper",
    "log_uniform",
    "one_of",
    "risk",
    "risks",
    "stage_widths",
    "uniform",
]
# The public names are looked for in these modules, in this order.
_SUBMODULES = ("common", "hyperparameters", "base", "maps", "networks", "registry")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import a name on first use, so that `algorithms.estimators` does not load torch."""
        if name in __all__:
            for submodule in _SUBMODULES:
                module = import_module(f"{__name__}.{submodule}")
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module 'algorithms' has no attribute '{name}'")
