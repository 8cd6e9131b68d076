"""One run, and the kinds of learner. A new one is a subclass of `Learner`, and an entry here."""

from algorithms import AlgorithmError
from algorithms.registry import find_object
from benchmark.training.estimator import EstimatorLearner
from benchmark.training.learner import Learner
from benchmark.training.network import NetworkLearner

LEARNERS: dict[str, type[Learner]] = {x.kind: x for x in (NetworkLearner, EstimatorLearner)}


def find_learner(name: str) -> type[Learner]:
    found = find_object(name)
    for learner in LEARNERS.values():
        if learner.accepts(found):
            return learner
    raise AlgorithmError(
        f"'{name}' must be a subclass of algorithms.Algorithm, a scikit-learn classifier with "
        "predict_proba, or a function that returns one."
    )
