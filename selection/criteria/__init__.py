"""Selection criteria. Each scores a pool of candidates from source data, and the highest wins."""

from selection.criteria.builtin import BASELINE, OURS, RANDOM
from selection.criteria.pool import Pool, Settings
from selection.criteria.registry import CRITERIA, choose, register

__all__ = ["BASELINE", "CRITERIA", "OURS", "RANDOM", "Pool", "Settings", "choose", "register"]
