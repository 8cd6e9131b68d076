"""What to use, why, and with which cautions. The report, `export` and the card only word it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from benchmark.store.naming import NO_TARGET
from selection.criteria import RANDOM
from selection.evaluation.outcomes import VAL, Evaluation
from selection.methods import PLAIN_BLEND, PLAIN_ENSEMBLE, Method, find_method
from selection.statistics import TIE, Estimate, over_seeds, over_sites


@dataclass(frozen=True)
class Caution:
    """About one method's choice for one target, from all seeds together."""

    kind: Literal["sees target", "missing runs", "tie", "trivial", "unpredicted"]
    method: Method
    target: str
    count: int = 0  # of missing runs, or of other candidates with the same score
    classes: Sequence[str] = ()  # the constant answer that does as well, or those never predicted


@dataclass(frozen=True, eq=False)
class Recommendation:
    evaluation: Evaluation
    method: Method
    # How many methods the sites were asked to choose among; 1 if the default stands.
    among: int = 1

    @property
    def score(self) -> Estimate | None:
        """On these sites."""
        return over_seeds(self.evaluation.scores(self.method))

    @property
    def gain(self) -> Estimate | None:
        """Over Val, at a new site. A gain is claimed only where its verdict is `better`."""
        if self.method == VAL:
            return None
        return over_sites(self.evaluation.gains(self.method), self.among)

    @property
    def is_under_random(self) -> bool:
        """On these sites, on average."""
        gain = over_seeds(self.evaluation.gains(self.method, find_method(RANDOM)))
        return gain is not None and gain.mean < -TIE

    @property
    def cautions(self) -> list[Caution]:
        return list(cautions_of(self.evaluation, [self.method], self.evaluation.pools))


def recommend(evaluation: Evaluation, may_adapt: bool = False) -> Recommendation:
    """The ensemble, which does best over our studies, unless these sites expect more of another.

    For deploying it is the blend, wherever that is no worse. Without predictions it is Val.
    A method that reads the target's inputs comes second,
    against the best of those that don't.
    """
    usable = [x for x in evaluation.methods if x.name != RANDOM and _is_scored(evaluation, x)]
    default = PLAIN_ENSEMBLE if PLAIN_ENSEMBLE in usable else VAL
    if PLAIN_BLEND in usable and evaluation.settings.is_for_deploying:
        gain = over_sites(evaluation.gains(PLAIN_BLEND, default))
        default = PLAIN_BLEND if gain and gain.mean >= -TIE else default
    blind = [each for each in usable if each.access == "none" and each != default]
    best = _challenged(Recommendation(evaluation, default), blind)
    return _challenged(best, [each for each in usable if each.adapts]) if may_adapt else best


def _is_scored(evaluation: Evaluation, method: Method) -> bool:
    """Wherever Val is, since a mean over fewer sites would measure something else."""
    outcomes = [
        (evaluation.outcome(method, x), evaluation.outcome(VAL, x)) for x in evaluation.pools
    ]
    return all(
        len(own.members.pool) and (math.isfinite(own.score) or math.isnan(val.score))
        for own, val in outcomes
    )


def _challenged(holder: Recommendation, rivals: Sequence[Method]) -> Recommendation:
    evaluation = holder.evaluation
    # The best of so many equal methods is expected to lead by about this many standard errors.
    luck = math.sqrt(2 * math.log(len(rivals) + 1))

    def expected_gain(rival: Method) -> float:
        gains = evaluation.gains(rival, holder.method)
        gain = over_sites(gains) if len(evaluation.sites) > 1 else over_seeds(gains)
        if gain is None or gain.standard_error is None:
            return 0
        return gain.mean - luck * gain.standard_error

    best = max(rivals, key=expected_gain, default=None)
    if best is None or expected_gain(best) <= TIE:
        return holder
    return Recommendation(evaluation, best, len(rivals))


def best_of(recommendations: Sequence[Recommendation]) -> Recommendation:
    """Of several studies of one data set, the one with the best mean score."""
    merits = [
        x.evaluation.metric.sign * x.score.mean if x.score else -np.inf for x in recommendations
    ]
    return recommendations[int(np.argmax(merits))]


def cautions_of(
    evaluation: Evaluation, methods: Iterable[Method], targets: Iterable[str]
) -> Iterator[Caution]:
    for method, target in ((method, target) for method in methods for target in targets):
        outcome = evaluation.outcome(method, target)
        if method.access == "labels":
            yield Caution("sees target", method, target)
        if n_missing := evaluation.n_missing(target):
            yield Caution("missing runs", method, target, n_missing)
        if outcome.pick and (n_tied := outcome.members.choice.n_tied):
            yield Caution("tie", method, target, n_tied)
        own = outcome.on_validation if target == NO_TARGET else outcome.score
        if evaluation.metric.sign * (own - evaluation.majority(target)) <= TIE:
            commonest = evaluation.pool_facts[target]["majority_class"]
            yield Caution("trivial", method, target, classes=[commonest])
        if classes := outcome.unpredicted_classes:
            yield Caution("unpredicted", method, target, classes=classes)
