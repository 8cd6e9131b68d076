"""The optimiser, schedule and clipping of every algorithm, against torch's own."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.optim import SGD, Adam, AdamW
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR
from torch.testing import assert_close

from algorithms import ALGORITHMS, AlgorithmError, hyper
from tests.algorithms.toys import NEEDING_MAPS, build, taking_every_path

RATES = {"lr": 0.05, "weight_decay": 0.1}
X = torch.randn(3, 8, 6, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
Y = torch.arange(24).view(3, 8) % 3


def lasting(n_steps, algorithm):
    algorithm.task = replace(algorithm.task, n_steps=n_steps)
    return algorithm


@pytest.mark.parametrize(
    ("name", "make"),
    [("adam", Adam), ("adamw", AdamW), ("sgd", lambda *a, **k: SGD(*a, momentum=0.7, **k))],
)
def test_erm_equals_a_plain_loop_with_torchs_schedulers(name, make):
    settings = {"lr_schedule": "cosine", "lr_warmup": 0.4, "grad_clip": 0.1, "sgd_momentum": 0.7}
    ours, plain = lasting(10, build("ERM", optimizer=name, **settings, **RATES)), build("ERM")
    optimizer = make(plain.parameters(), **RATES)
    parts = [LinearLR(optimizer, 1 / 4, total_iters=3), CosineAnnealingLR(optimizer, 6)]
    schedule = SequentialLR(optimizer, parts, [4])
    for step in range(10):
        ours.scheduled_update(X, Y, step)
        optimizer.zero_grad()
        cross_entropy(plain.predict(X.flatten(0, 1)), Y.flatten()).backward()
        assert torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.1) > 0.1
        optimizer.step()
        schedule.step()
    assert_close(ours.state_dict(), plain.state_dict(), atol=1e-10, rtol=0)


@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name not in NEEDING_MAPS])
def test_every_optimiser_of_every_algorithm_obeys(name, monkeypatch):
    """Even those made at a switch, or for one inner step."""
    settings = {"optimizer": "sgd", "lr_warmup": 1, "grad_clip": 1e-3}
    algorithm, seen = lasting(4, build(name, 8, **taking_every_path(name) | settings)), []
    own_step = SGD._init_group

    def watched(self, group, *lists):
        slopes = [each.grad.flatten() for each in group["params"] if each.grad is not None]
        seen.append((self, group["lr"] / self.defaults["lr"], torch.cat(slopes).norm()))
        return own_step(self, group, *lists)

    monkeypatch.setattr(SGD, "_init_group", watched)
    stepped = []
    for step in range(3):
        algorithm.scheduled_update(X, Y, step)
        assert {round(share, 9) for _, share, _ in seen} == {(step + 1) / 4}
        assert all(norm <= 1e-3 for _, _, norm in seen)
        stepped += [optimizer for optimizer, _, _ in seen]
        seen.clear()
    assert all(optimizer in stepped for optimizer in algorithm.optimizers)


def test_mldgs_inner_step_is_the_chosen_optimisers():
    ours = build("MLDG", optimizer="sgd", lr=0.5, n_meta_test=1)
    x, y, inner = X[:1], Y[:1], copy.deepcopy(ours)
    expected = [parameter.detach().clone() for parameter in ours.parameters()]
    for _ in range(2):
        inner.zero_grad()
        cross_entropy(inner.predict(x[0]), y[0]).backward()
        for total, parameter in zip(expected, inner.parameters(), strict=True):
            total -= 0.5 * parameter.grad
            parameter.data -= 0.5 * parameter.grad
    ours.scheduled_update(x, y, 0)
    assert_close(list(ours.parameters()), expected)


class OwnWay(ALGORITHMS["ERM"]):
    def make_optimizers(self):
        return [Adam(self.parameters(), lr=0.1)]


def like_erm(rule, **values):
    erm = build("ERM")
    return rule(erm.featurizer, erm.task, rule.Hyperparameters(**values)).double()


def test_an_optimiser_built_by_hand_is_scheduled_but_cannot_be_swapped():
    algorithm = lasting(4, like_erm(OwnWay, lr_warmup=1))
    before = algorithm.head.bias.detach().clone()
    algorithm.scheduled_update(X, Y, 0)
    assert (algorithm.head.bias - before).abs().tolist() == pytest.approx([0.1 / 4] * 3, rel=1e-4)
    with pytest.raises(AlgorithmError, match=r"optimizer=sgd would do nothing.*self\.adam"):
        like_erm(OwnWay, optimizer="sgd").scheduled_update(X, Y, 0)


def test_a_users_own_hyperparameter_of_a_common_name_stays_theirs():
    class Theirs(ALGORITHMS["ERM"]):
        class Hyperparameters(ALGORITHMS["ERM"].Hyperparameters):
            optimizer: str = "rmsprop"
            lr_warmup: int = hyper(500)

    theirs, erm = like_erm(Theirs), like_erm(ALGORITHMS["ERM"])
    theirs.scheduled_update(X, Y, 0)
    erm.update(X, Y, 0)
    assert_close(theirs.state_dict(), erm.state_dict(), atol=0, rtol=0)
