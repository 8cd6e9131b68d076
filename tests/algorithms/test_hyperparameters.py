import numpy as np
import pytest

from algorithms import AlgorithmError, Hyperparameters, find_algorithm, hyper
from algorithms.seeding import seed_hash


def test_seed_hash_is_domainbeds():
    assert (seed_hash(0, 0), seed_hash(np.int64(0), np.int32(1))) == (894182419, 1514274641)


def test_random_search_draws_domainbeds_values():
    assert Hyperparameters.sample(draw=1, trial=0).to_dict() == {
        "lr": 2.7028930742148706e-05,
        "weight_decay": 4.4832883881609976e-04,
        "batch_size": 39,
        "resnet_dropout": 0.5,
    }
    assert Hyperparameters.sample(draw=0, trial=2) == Hyperparameters()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"irm_lamda": 1}, "no hyperparameter 'irm_lamda'"),
        ({"lr": "fast"}, "must be a number"),
        ({"lr": float("nan")}, "must be a number"),
        ({"lr": -1}, "at least 0"),
        ({"batch_size": 1}, "at least 2"),
        ({"irm_penalty_anneal_iters": 2.5}, "whole number"),
        ({"resnet_dropout": 1}, "at most"),
    ],
)
def test_bad_values_are_refused(values, message):
    with pytest.raises(AlgorithmError, match=message):
        find_algorithm("IRM").Hyperparameters.from_dict(values)


def test_a_reserved_word_loses_its_underscore_and_a_float_stays_one():
    class Mine(Hyperparameters):
        lambda_: float = hyper(1)

    assert Mine.from_dict({"lambda": 0.5}).lambda_ == 0.5
    assert repr(Mine().to_dict()["lambda"]) == "1.0"
