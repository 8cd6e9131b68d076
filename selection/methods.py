"""Methods: a criterion ranks a pool, some of it answers together, and that may be adapted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from benchmark.store.candidates import LACK_COLUMN
from selection.criteria.builtin import ACCURACY_WINDOW
from selection.criteria.pool import ROUNDING, Access, Choice, Criterion, Pool, Scores, Settings
from selection.criteria.registry import CRITERIA, Rule, find_named, own_criterion
from selection.plugins import check_own_name

ENSEMBLE, ADAPTED = "ensemble", "adapted"


@dataclass(frozen=True, eq=False)
class Members:
    """The candidates that answer, best first. There are none where none is eligible."""

    pool: Pool
    weights: np.ndarray  # They sum to 1.
    choice: Choice


@dataclass(frozen=True)
class Method(Criterion):
    """The candidate with the best score, alone."""

    def members(self, pool: Pool, settings: Settings) -> Members:
        choice = pool.choose(self, settings)
        best = choice.ranking[:1]
        return Members(pool.take(best), np.ones(len(best)), choice)

    @property
    def adapts(self) -> bool:
        return self.access == "inputs"


@dataclass(frozen=True)
class Ensemble(Method):
    """The mean probabilities of the best candidates."""

    weigh: Callable[[np.ndarray], np.ndarray] = np.ones_like  # from their scores

    def members(self, pool: Pool, settings: Settings) -> Members:
        choice = pool.choose(self, settings)
        best = choice.ranking[pool[LACK_COLUMN][choice.ranking] == ""][: settings.members]
        weights = self.weigh(choice.scores.values[best])
        kept = weights > 0
        return Members(pool.take(best[kept]), weights[kept] / weights[kept].sum(), choice)


def _near_best(pool: Pool, settings: Settings) -> Scores:
    accuracy = np.where(pool[LACK_COLUMN] == "", pool["val_acc"], np.nan)
    is_near = accuracy >= np.fmax.reduce(accuracy) - ACCURACY_WINDOW - ROUNDING
    return Scores(np.where(is_near, accuracy, np.nan))


PLAIN_ENSEMBLE = Ensemble(
    ENSEMBLE,
    "Ensemble",
    "the mean probabilities of the candidates with the best validation accuracy",
    _near_best,
    ("val_acc", LACK_COLUMN),
    why_ineligible="",
)
ENSEMBLES = {
    ENSEMBLE: PLAIN_ENSEMBLE,
    ADAPTED: replace(
        PLAIN_ENSEMBLE,
        name=ADAPTED,
        label="Adapted (sees inputs)",
        meaning="that ensemble, with each member fitted to the target's unlabelled inputs",
        access="inputs",
    ),
}


def all_methods() -> dict[str, Method]:
    """Each criterion's pick, and the ensembles. A user's criterion keeps its name, whatever."""
    picks = {name: Method(**vars(criterion)) for name, criterion in CRITERIA.items()}
    return picks | {name: each for name, each in ENSEMBLES.items() if name not in picks}


def find_method(name: str) -> Method:
    return find_named(name, all_methods())


def register_method(
    name: str, *, columns: Sequence[str] = (), adapts: bool = False
) -> Callable[[Rule], Rule]:
    """A decorator that adds an ensemble to every report and to `export`.

    The function takes a pool, as a criterion does, and returns a weight for each row. The heaviest
    are the members, and a row of weight 0 is none. With `adapts`, each is fitted to the target.
    """
    check_own_name(name, [*CRITERIA, ENSEMBLE, ADAPTED], "method")

    def add(rule: Rule) -> Rule:
        own = own_criterion(name, rule, columns)
        access: Access = "inputs" if adapts else "none"
        own = replace(own, columns=(*own.columns, LACK_COLUMN), access=access)
        ENSEMBLES[name] = Ensemble(**vars(own), weigh=np.asarray)
        return rule

    return add
