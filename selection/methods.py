"""Selection methods: one best candidate, an ensemble or a weight soup, optionally adapted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmark.store.candidates import LACK_COLUMN
from selection.blending import softmax_weights
from selection.criteria.builtin import BASELINE, LEAVE_ONE_OUT_COLUMN, OURS, is_near_best
from selection.criteria.pool import Access, Choice, Criterion, Pool, Scores, Settings
from selection.criteria.registry import CRITERIA, Rule, find_by_name, user_criterion
from selection.plugins import check_plugin_name

ENSEMBLE, ADAPTED, BLEND = "ensemble", "adapted", "blend"


@dataclass(frozen=True, eq=False)
class Members:
    """The candidates that a method predicts with, best first. It is empty if none is eligible."""

    pool: Pool
    weights: np.ndarray  # They sum to 1.
    choice: Choice


@dataclass(frozen=True)
class Method(Criterion):
    """A selection method. This base class uses only the candidate with the best score."""

    def members(self, pool: Pool, settings: Settings) -> Members:
        """Return the candidates to predict with, and their weights."""
        choice = pool.choose(self, settings)
        best = choice.ranking[:1]
        return Members(pool.take(best), np.ones(len(best)), choice)

    @property
    def adapts(self) -> bool:
        return self.access == "inputs"


@dataclass(frozen=True)
class Ensemble(Method):
    """A method that averages the probabilities of the best candidates."""

    weigh: Callable[[np.ndarray], np.ndarray] = np.ones_like  # maps scores to weights

    def members(self, pool: Pool, settings: Settings) -> Members:
        choice = pool.choose(self, settings)
        best = choice.ranking[pool[LACK_COLUMN][choice.ranking] == ""][: settings.members]
        weights = self.weigh(choice.scores.values[best])
        kept = weights > 0
        return Members(pool.take(best[kept]), weights[kept] / weights[kept].sum(), choice)


@dataclass(frozen=True)
class Soup(Method):
    """A method that averages runs' weights into one network. Its pool is a sweep's soups."""

    order: str = BASELINE  # the criterion that ranks the runs
    share: float = 1  # the fraction of the ranked runs to consider

    def offered(self, pool: Pool, settings: Settings) -> list[str]:
        """Return the soup's possible members, best first: each run's best, as RUN/CANDIDATE."""
        ranking = pool.choose(CRITERIA[self.order], settings).ranking
        best = ranking[np.sort(np.unique(pool.runs[ranking], return_index=True)[1])]
        best = best[: math.ceil(self.share * len(best))]
        return [
            f"{run}/{name}"
            for run, name in zip(pool["run"][best], pool["candidate"][best], strict=True)
        ]


def _soup(name: str, label: str, meaning: str, **how: Any) -> Soup:
    def score(pool: Pool, settings: Settings) -> Scores:
        return Scores(np.where(pool["soup"] == name, pool["val_acc"], np.nan))

    meaning = f"one network with the mean weights of {meaning}"
    return Soup(name, label, meaning, score, ("soup",), why_ineligible="", **how)


_GREEDILY = "a seed's runs, taken in the order of {} unless validation accuracy falls"
_SOUPS = (
    _soup("soup", "Soup", "all of a seed's runs"),
    _soup("soup-greedy", "Greedy soup", _GREEDILY.format("Val")),
    _soup("soup-greedy-variation", "Greedy soup by Ours", _GREEDILY.format("Ours"), order=OURS),
    _soup("soup-half", "Half soup", "the better half of a seed's runs by Val", share=0.5),
    _soup(
        "soup-half-variation",
        "Half soup by Ours",
        "the better half of a seed's runs by Ours",
        order=OURS,
        share=0.5,
    ),
)
SOUPS = {each.name: each for each in _SOUPS}


def _near_best(pool: Pool, settings: Settings) -> Scores:
    """Score by validation accuracy the candidates that have predictions and are near the best."""
    accuracy = np.where(pool[LACK_COLUMN] == "", pool["val_acc"], np.nan)
    is_near = is_near_best(accuracy)
    return Scores(np.where(is_near, accuracy, np.nan))


PLAIN_ENSEMBLE = Ensemble(
    ENSEMBLE,
    "Ensemble",
    "the mean probabilities of the candidates with the best validation accuracy",
    _near_best,
    ("val_acc", LACK_COLUMN),
    why_ineligible="",
)
PLAIN_BLEND = Ensemble(
    BLEND,
    "Blend",
    "the candidates, weighted by how their twins did on sources that they had not seen",
    lambda pool, settings: Scores(np.asarray(pool[LEAVE_ONE_OUT_COLUMN], float)),
    (LEAVE_ONE_OUT_COLUMN, LACK_COLUMN),
    why_ineligible="",
    weigh=softmax_weights,
)
ENSEMBLES = {
    ENSEMBLE: PLAIN_ENSEMBLE,
    BLEND: PLAIN_BLEND,
    ADAPTED: replace(
        PLAIN_ENSEMBLE,
        name=ADAPTED,
        label="Adapted (sees inputs)",
        meaning="that ensemble, with each member fitted to the target's unlabelled inputs",
        access="inputs",
    ),
    f"{ADAPTED}-{BLEND}": replace(
        PLAIN_BLEND,
        name=f"{ADAPTED}-{BLEND}",
        label="Adapted blend (sees inputs)",
        meaning="the blend, with each member fitted to the target's unlabelled inputs",
        access="inputs",
    ),
}


def all_methods() -> dict[str, Method]:
    """Return every method by name: one for each criterion, the soups and the ensembles.

    If a user's criterion has the name of a soup or an ensemble, the criterion wins.
    """
    picks = {name: Method(**vars(criterion)) for name, criterion in CRITERIA.items()}
    return picks | {name: x for name, x in (SOUPS | ENSEMBLES).items() if name not in picks}


def find_method(name: str) -> Method:
    return find_by_name(name, all_methods())


def register_method(
    name: str, *, columns: Sequence[str] = (), adapts: bool = False
) -> Callable[[Rule], Rule]:
    """Return a decorator that adds an ensemble to every report and to `export`.

    The function takes a pool, as a criterion does, and returns a weight for each row. The rows with
    the largest weights are the members, and a row of weight 0 never is one. With `adapts`, each
    member is adapted to the target's inputs.
    """
    check_plugin_name(name, [*CRITERIA, ENSEMBLE, ADAPTED, BLEND], "method")

    def add(rule: Rule) -> Rule:
        criterion = user_criterion(name, rule, columns)
        access: Access = "inputs" if adapts else "none"
        criterion = replace(criterion, columns=(*criterion.columns, LACK_COLUMN), access=access)
        ENSEMBLES[name] = Ensemble(**vars(criterion), weigh=np.asarray)
        return rule

    return add
