"""One run, and the kinds of learner. A new one is a subclass of `Learner`, and an entry here."""

from algorithms import AlgorithmError
from algorithms.registry import find_object
from benchmark.common.errors import UserError
from benchmark.inputs.samples import Stored
from benchmark.store.files import read_arrays
from benchmark.store.runs import RunFolder
from benchmark.training.estimator import EstimatorLearner
from benchmark.training.learner import Learner
from benchmark.training.network import NetworkLearner
from benchmark.training.weights import Arrays

LEARNERS: dict[str, type[Learner]] = {x.kind: x for x in (NetworkLearner, EstimatorLearner)}


def find_learner(name: str) -> type[Learner]:
    """Return the learner class that fits the named algorithm or estimator."""
    found = find_object(name)
    for learner in LEARNERS.values():
        if learner.accepts(found):
            return learner
    raise AlgorithmError(
        f"'{name}' must be a subclass of algorithms.Algorithm, a scikit-learn estimator, "
        "or a function that returns one."
    )


def standalone_candidate(folder: RunFolder, candidate: str) -> tuple[Stored, Arrays]:
    """Return a stored candidate's config and weights, in the form that a saved model needs."""
    if not folder.weights_path(candidate).exists():
        raise UserError(
            f"{folder.path} has no weights of {candidate}: they were deleted, or never kept. "
            "Delete the run's folder and sweep again with keep_weights=true."
        )
    stored, weights = folder.read("config"), read_arrays(folder.weights_path(candidate))
    weights_id = folder.read("environment")["weights_id"]
    return LEARNERS[stored.get("learner", "network")].standalone(stored, weights_id, weights)
