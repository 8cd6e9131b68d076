"""When generalising is possible: expansion functions, learnability and bounds.

This is analysis. Much of it reads the target domain, so no criterion may import it.
docs/framework.md explains it.
"""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that `--help` loads neither numba nor scipy.
_HOMES = {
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
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
