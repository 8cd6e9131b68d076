"""When generalising is possible: expansion functions, learnability and bounds.

This is analysis. Much of it reads the target domain, so no criterion may import it.
docs/framework.md explains it.

A *cloud* holds each feature's V on the sources, its V on all domains, and its I. The tight and the
smooth expansion are curves that bound a cloud from above. `variation_sup` and `informativeness_inf`
are the greatest V and the least I over linear combinations of the features. A *rate* is how the
paper's bound on the generalisation gap grows with V, for a general or a linear model.
"""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that `--help` loads neither numba nor scipy.
_SUBMODULE_BY_NAME = {
    "feature_cloud": "samples",
    "source_only_clouds": "samples",
    "pooled_cloud": "pooling",
    "smooth_expansion": "cloud",
    "tight_expansion": "cloud",
    "check_learnability": "learnability",
    "informativeness_inf": "directions",
    "variation_sup": "directions",
    "general_rate": "learnability",
    "generalisation_gap": "learnability",
    "linear_rate": "learnability",
    "worst_domain_loss": "learnability",
    "GaussianProblem": "gaussian",
}
__all__ = list(_SUBMODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _SUBMODULE_BY_NAME:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_SUBMODULE_BY_NAME[name]}"), name)
