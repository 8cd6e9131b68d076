"""When generalising is possible: expansion functions, learnability and bounds.

This is analysis. Much of it reads the target domain, so no criterion may import it.
docs/framework.md explains it.
"""

from importlib import import_module
from typing import Any

# Loaded on first use, so that `--help` waits for neither numba nor scipy.
_HOMES = {
    "FeatureCloud": "cloud",
    "feature_cloud": "measuring",
    "source_only_clouds": "measuring",
    "pooled_cloud": "pooling",
    "Expansion": "expansion",
    "smooth_expansion": "expansion",
    "tight_expansion": "expansion",
    "Learnability": "learnability",
    "check_learnability": "learnability",
    "Extreme": "directions",
    "informativeness_inf": "directions",
    "variation_sup": "directions",
    "general_rate": "bounds",
    "generalisation_gap": "bounds",
    "linear_rate": "bounds",
    "worst_domain_loss": "bounds",
    "GaussianProblem": "gaussian",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
