"""Criteria: each scores a pool of candidates from source data, and the greatest score wins."""

from selection.criteria.base import Choice, Criterion, Scores, Settings
from selection.criteria.builtin import BASELINE, OURS, RANDOM, estimate_r0
from selection.criteria.pool import Pool, choose, without_target
from selection.criteria.registry import (
    CRITERIA,
    applicable_criteria,
    find_criterion,
    load_plugin,
    register,
)

__all__ = [
    "BASELINE",
    "CRITERIA",
    "OURS",
    "RANDOM",
    "Choice",
    "Criterion",
    "Pool",
    "Scores",
    "Settings",
    "applicable_criteria",
    "choose",
    "estimate_r0",
    "find_criterion",
    "load_plugin",
    "register",
    "without_target",
]
