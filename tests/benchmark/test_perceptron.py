"""The steps in closed form, against autograd and torch's Adam on each algorithm's own loss."""

import copy
import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from algorithms import Task
from algorithms.erm import ERM
from benchmark.backbones.backbone import mlp
from benchmark.training import network, perceptron
from benchmark.training.model import Featurizer
from benchmark.training.slopes import SLOPES
from sweeps.jobs import Workbench
from tests.sweeping import plan, rows_of, sweep_here

OWN = {"irm_lambda": 7, "irm_penalty_anneal_iters": 2, "groupdro_eta": 0.5, "mmd_gamma": 3}
ONE_RUN = ["seeds=0", "targets=U", "steps=21", "candidate_every=10", "hparams.lr=1e-2"]


@pytest.mark.parametrize("rule", SLOPES)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    domains=st.integers(1, 4),
    batch=st.sampled_from([2, 5, 16]),
    hidden=st.sampled_from([[6], [70], [9, 5]]),
    dropout=st.sampled_from([0, 0.5]),
    decay=st.sampled_from([0, 0.1]),
)
def test_the_steps_are_the_algorithms_own(rule, domains, batch, hidden, dropout, decay):
    torch.manual_seed(0)
    own = {name: x for name, x in OWN.items() if name in rule.Hyperparameters.specs()}
    hp = rule.Hyperparameters(lr=1e-2, weight_decay=decay, resnet_dropout=dropout, **own)
    featurizer = Featurizer(mlp((2, 4), hidden).network, dropout, bf16=False)
    theirs = rule(featurizer, Task((2, 4), hidden[-1], 3, domains), hp)
    update = perceptron.ClosedFormSteps(mine := copy.deepcopy(theirs))
    for step in range(4):
        x, y = torch.randn(domains, batch, 2, 4), torch.randint(3, (domains, batch))
        torch.manual_seed(step)
        expected = {name: term.item() for name, term in theirs.update(x, y, step).items()}
        torch.manual_seed(step)
        assert update(x, y, step) == pytest.approx(expected, rel=1e-3, abs=1e-6)
        update.give_state()
        # The moments show a gradient's size, which Adam's steps hide.
        moments = (each.optimizers[0].state_dict()["state"] for each in (mine, theirs))
        torch.testing.assert_close(*moments, rtol=1e-3, atol=1e-6)
        torch.testing.assert_close(mine.state_dict(), theirs.state_dict(), rtol=0, atol=2e-4)


class Doubled(ERM):
    def loss(self, x, y, step):
        return 2 * super().loss(x, y, step)[0], {}


@pytest.mark.parametrize(
    ("setting", "is_closed"),
    [
        ("hparams.resnet_dropout=0.1", True),
        ("averaging=sma", True),
        (f"algorithms={__name__}.Doubled", False),
        ("algorithms=MMD", False),
        ("backbone=cnn", False),
        ("precision=bf16", False),
        *((f"hparams.{x}", False) for x in ("grad_clip=1", "optimizer=sgd", "lr_warmup=0.5")),
        *((f"hparams.{x}", False) for x in ("head_lr=0.1", "batch_size=0", "batch_size=400")),
    ],
)
def test_what_the_closed_form_lacks_goes_to_autograd(tmp_path, monkeypatch, setting, is_closed):
    used = []
    monkeypatch.setattr(perceptron, "_adam", lambda *arrays: used.append(arrays))
    named = [] if setting.startswith("algorithms") else ["algorithms=ERM"]
    sweep = plan(tmp_path, *ONE_RUN[:2], "steps=1", *named, setting)
    assert Workbench(sweep.context, "cpu").perform(sweep.jobs[0]).state == "done"
    assert bool(used) == is_closed


@pytest.mark.parametrize("by_autograd", ["first", "second"])
def test_a_checkpoint_of_either_way_resumes_in_the_other(tmp_path, monkeypatch, by_autograd):
    words, counter = (
        [*ONE_RUN, "algorithms=GroupDRO", "hparams.groupdro_eta=0.1"],
        itertools.count(),
    )
    sweep_here(tmp_path / "whole", *words)
    sweep = plan(tmp_path / "parts", *words)
    monkeypatch.setattr(network, "has_closed_form", lambda *_: by_autograd != "first")
    stopped = Workbench(sweep.context, "cpu").perform(sweep.jobs[0], lambda: next(counter) > 6)
    assert stopped.state == "stopped"
    monkeypatch.setattr(network, "has_closed_form", lambda *_: by_autograd != "second")
    sweep_here(tmp_path / "parts", *words)
    whole, parts = (rows_of(tmp_path / each).val_loss.tolist() for each in ("whole", "parts"))
    assert parts == pytest.approx(whole, rel=1e-4)
