"""Which backbone, and which way of using its candidates, did best on the held-out sites."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmark.common.errors import UserError
from benchmark.store.candidates import NO_TARGET
from selection.criteria import BASELINE, CRITERIA, Criterion
from selection.criteria.builtin import ADAPTED, COMBINED, ENSEMBLE
from selection.report.summary import Summary
from selection.statistics import Estimate, estimate

# The simplest first.
WAYS = (CRITERIA[BASELINE], COMBINED[ENSEMBLE], COMBINED[ADAPTED])


@dataclass(frozen=True)
class Step:
    """A less simple way, tried against the best so far."""

    way: Criterion
    against: Criterion
    gain: Estimate | None  # in points, over (seed, site) pools

    @property
    def is_taken(self) -> bool:
        return self.gain is not None and self.gain.mean > 0 and self.gain.excludes_zero


@dataclass(frozen=True)
class Recipe:
    summary: Summary
    way: Criterion
    steps: list[Step]
    by_backbone: dict[str, float]  # the mean over the held-out sites, under each one's own way

    @property
    def adapts(self) -> bool:
        return self.way.access == "inputs"

    @property
    def held_out(self) -> list[str]:
        return [target for target in self.summary.pools if target != NO_TARGET]


def best_recipe(summaries: Sequence[Summary], can_adapt: bool) -> Recipe:
    """Backbones are equally simple, so the best mean decides between them."""
    usable = [each for each in summaries if each.has_targets and NO_TARGET in each.pools]
    if not usable:
        raise UserError("Too many runs failed to choose a model. `shiftbed status` says why.")
    found = [(summary, *_best_way(summary, WAYS[: 2 + can_adapt])) for summary in usable]
    means = {summary.table.study.backbone: _mean(summary, way) for summary, way, _ in found}
    best = int(np.argmax(np.nan_to_num(list(means.values()), nan=-1)))
    return Recipe(*found[best], means)


def _figures(summary: Summary, way: Criterion) -> np.ndarray:
    return summary.seed_pools.accuracies(way, summary.settings).ravel()


def _mean(summary: Summary, way: Criterion) -> float:
    cells = (summary.cell(target, way).accuracy for target in summary.pools)
    found = estimate(each for each in cells if each is not None)
    return found.mean if found else math.nan


def _best_way(summary: Summary, ways: Sequence[Criterion]) -> tuple[Criterion, list[Step]]:
    best, steps = ways[0], []
    for way in ways[1:]:
        steps.append(Step(way, best, estimate(_figures(summary, way) - _figures(summary, best))))
        best = way if steps[-1].is_taken else best
    return best, steps
