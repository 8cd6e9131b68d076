"""Learning rules. They know tensors, and nothing of files, configs or selection."""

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
