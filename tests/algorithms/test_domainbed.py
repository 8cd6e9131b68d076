"""DomainBed itself as the oracle: its registry, and its weights after six float64 updates."""

import copy
import importlib
import sys
import warnings
from contextlib import nullcontext
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from algorithms import ALGORITHMS, Task
from algorithms.common import seed_hash

NOT_IN_DOMAINBED = {"MixStyle", "SAM", "MIRO"}
SHARED_NAMES = [name for name in ALGORITHMS if name not in NOT_IN_DOMAINBED]


@pytest.fixture(scope="module")
def domainbed(shared):
    folder = shared / "peers" / "DomainBed"
    if not folder.is_dir():
        pytest.skip("put DomainBed in peers/ of SHIFTBED_SHARED")
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        parts = ("algorithms", "hparams_registry", "networks")
        yield SimpleNamespace(**{x: importlib.import_module(f"domainbed.{x}") for x in parts})


def test_every_algorithm_of_domainbed_is_here(domainbed):
    assert sorted(domainbed.algorithms.ALGORITHMS) == sorted(SHARED_NAMES)


DATASETS = "PACS VLCS OfficeHome TerraIncognita DomainNet ColoredMNIST RotatedMNIST"
# Each difference is listed in docs/algorithms.md.
OF_THE_PIPELINE = """data_augmentation resnet18 resnet50_augmix dinov2 vit vit_attn_tune vit_dropout
    class_balanced nonlinear_classifier lars freeze_bn"""
LEFT_OUT = {"Transfer": "gda beta1 weight_decay_d", "URM": "urm urm_discriminator_optimizer"}
ADDED = "optimizer sgd_momentum lr_schedule lr_warmup grad_clip holdout_fraction sma_start_iter"
ADDED += " head_lr probe_steps probe_lr frozen_stages frozen_blocks lora_rank"
OTHER_DEFAULTS = {"ARM": {"batch_size": 32}, "MLDG": {"n_meta_test": 0}, "SANDMask": {"tau": 0.5}}


@pytest.mark.parametrize("name", SHARED_NAMES)
def test_names_defaults_and_draws_are_those_of_its_registry(domainbed, name):
    registry, kind = domainbed.hparams_registry, ALGORITHMS[name].Hyperparameters
    ignored = f"{OF_THE_PIPELINE} {ADDED} {LEFT_OUT.get(name, '')}".split()
    ignored += ["linear_steps"] * (name != "ERMPlusPlus")

    def compared(values):
        return {key: value for key, value in values.items() if key not in ignored}

    assert kind.sample(0, 0) == kind()
    for dataset in DATASETS.split():
        defaults = registry.default_hparams(name, dataset)
        if (name, dataset[-5:]) != ("ARM", "MNIST"):
            defaults |= OTHER_DEFAULTS.get(name, {})
        assert compared(kind.sample(0, 1, dataset).to_dict()) == compared(defaults)
        for draw, trial in ((1, 0), (2, 1), (19, 2)):
            drawn = registry.random_hparams(name, dataset, seed_hash(draw, trial))
            assert compared(kind.sample(draw, trial, dataset).to_dict()) == compared(drawn)


WIDTH, CLASSES, DOMAINS, BATCH = 12, 3, 3, 8


class Featurizer(nn.Module):
    n_outputs = WIDTH

    def __init__(self, input_shape, hparams=None):
        super().__init__()
        self.layer = nn.Linear(int(np.prod(input_shape)), WIDTH)
        self.activation = nn.Identity()

    def forward(self, x):
        return self.activation(self.layer(x.flatten(1)).tanh())


@pytest.fixture
def oracle(domainbed, monkeypatch):
    """DomainBed on our toy featurizer, on the CPU and in float64 throughout."""
    for network in ("Featurizer", "MNIST_CNN"):  # URM checks the featurizer's type.
        monkeypatch.setattr(domainbed.networks, network, Featurizer)
    for owner in (torch.Tensor, nn.Module):
        monkeypatch.setattr(owner, "cuda", lambda self: self)
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    # Fishr's one use of BackPACK, per-sample gradients, is replaced by plain autograd.
    monkeypatch.setattr(domainbed.algorithms, "backpack", nullcontext)
    monkeypatch.setattr(domainbed.algorithms, "extend", lambda module: module, raising=False)
    monkeypatch.setattr(domainbed.algorithms.Fishr, "_get_grads", per_sample_gradients)
    torch.set_default_dtype(torch.float64)
    yield domainbed
    torch.set_default_dtype(torch.float32)


def per_sample_gradients(self, logits, y):
    losses = nn.functional.cross_entropy(logits, y, reduction="none")
    return {
        name: torch.stack([torch.autograd.grad(x, weight, create_graph=True)[0] for x in losses])
        for name, weight in self.classifier.named_parameters()
    }


def fix_draws(patch, step):
    """The two draw in different orders and ways, so each kind of draw depends on the step alone."""

    def seeded():
        return np.random.default_rng(step)

    def rand(*size, **_):
        return torch.tensor(seeded().random(size if isinstance(size[0], int) else tuple(size[0])))

    def shares(_, n):
        return seeded().random(n).tolist()

    betas, cuts = iter(shares(0, DOMAINS)), seeded().integers(BATCH, size=DOMAINS)
    patch.setattr(torch, "rand", rand)
    patch.setattr(torch, "rand_like", lambda like: rand(like.shape))
    patch.setattr(torch, "randperm", lambda n, **_: torch.tensor(seeded().permutation(n)))
    patch.setattr(np.random, "beta", lambda *_: next(betas))
    patch.setattr("algorithms.mixup.draw_mixing_weights", shares)
    patch.setattr("algorithms.selfreg.draw_mixing_weights", shares)
    patch.setattr(np.random, "randint", lambda *_, each=iter(cuts): next(each))  # noqa: B008
    patch.setattr(torch, "randint", lambda *_: torch.tensor(cuts))


def reversed_then_kept(patch, step):
    """These two shuffles are the same whether drawn class by class or for the whole batch."""
    fix_draws(patch, step)
    calls = count()
    patch.setattr(torch, "sort", lambda values: values.sort(stable=True))
    patch.setattr(torch, "randperm", lambda n, **_: torch.arange(n).flip([0] * (next(calls) % 2)))


def ours_and_theirs(name, ours, theirs):
    """Corresponding modules."""
    if name == "Fish":
        return [(ours, theirs.network)]
    if name == "SagNet":
        return [(ours, nn.Sequential(theirs.network_f, theirs.network_c, theirs.network_s))]
    if name == "ADRMX":
        return [
            (ours.featurizer, theirs.featurizer_label),
            (nn.Sequential(ours.neck, ours.head), theirs.classifier_label_1),
            (ours.domain_featurizer, theirs.featurizer_domain),
            (ours.invariant_head, theirs.classifier_label_2),
            (ours.domain_head, theirs.classifier_domain),
            (ours.discriminator, theirs.discriminator),
        ]
    if name == "ERMPlusPlus":
        averaged = nn.Sequential(ours.featurizer, ours.head)
        return [(ours.learner, theirs.network), (averaged, theirs.network_sma)]
    own = {"discriminator": "", "class_embeddings": "", "context": "context_net"}
    own |= {"featurizer": "", "head": "classifier", "projection": "cdpl"}
    return [
        (module, getattr(theirs, own[key] or key))
        for key, module in ours.named_children()
        if list(module.parameters())
    ]


def align(name, ours, theirs, patch):
    """Mend DomainBed's faults as we do, and give both the same hidden state."""
    if name in ("DANN", "CDANN"):
        theirs.update_count -= 1
    if name == "MTL":
        patch.setattr(torch.Tensor, "normal_", lambda self: self)
        # It sums over domains, which Adam undoes if decay and ε grow alike.
        for key in ("weight_decay", "eps"):
            theirs.optimizer.param_groups[0][key] *= DOMAINS
    if name == "ARM":
        theirs.context_net = copy.deepcopy(ours.context)
        theirs.optimizer.add_param_group({"params": theirs.context_net.parameters()})
    if name == "SelfReg":
        theirs.optimizer.add_param_group({"params": theirs.cdpl.parameters()})
    if name == "ERMPlusPlus":
        theirs.sma_start_iter = ours.hp.sma_start_iter
    if name == "ADRMX":
        nn.init.normal_(ours.domain_featurizer.layer.weight)
    if name == "Transfer":
        theirs.adv_classifier.load_state_dict(ours.head.state_dict())
    if name == "TRM":
        # Its `v -= hv` overwrites the series' first term.
        patch.setattr(torch.Tensor, "__isub__", lambda self, other: self - other)
        for head, joined in zip(theirs.clist, ours.own_heads, strict=False):
            head.load_state_dict({"weight": joined[:, :-1], "bias": joined[:, -1]})


def trained_alike(oracle, patch, name, changes, steps=6):
    """Yields after each step the corresponding weights, and both sets of terms."""
    torch.manual_seed(0)
    rule, shape = ALGORITHMS[name], (2, 2, 2) if name == "ARM" else (6,)
    rates = {key: 0.02 for key, spec in rule.Hyperparameters.specs().items() if spec.unit == "rate"}
    hp = rule.Hyperparameters.from_dict({**rates, "weight_decay": 0.01, **changes})
    ours = rule(Featurizer(shape), Task(shape, WIDTH, CLASSES, DOMAINS), hp)
    hparams = oracle.hparams_registry.default_hparams(name, "PACS") | hp.to_dict()
    theirs = getattr(oracle.algorithms, name)(shape, CLASSES, DOMAINS, hparams)
    align(name, ours, theirs, patch)
    pairs = [
        pair
        for mine, other in ours_and_theirs(name, ours, theirs)
        for pair in zip(mine.parameters(), other.parameters(), strict=True)
    ]
    for mine, other in pairs:
        other.data.copy_(mine)
    xs = torch.randn(steps, DOMAINS, BATCH, *shape)
    ys = (torch.rand(steps, DOMAINS, BATCH).argsort() + torch.arange(DOMAINS)[:, None]) % CLASSES
    draws = reversed_then_kept if name == "SelfReg" else fix_draws
    for step, (x, y) in enumerate(zip(xs, ys, strict=True)):
        draws(patch, step)
        terms = ours.update(x, y, step)
        draws(patch, step)
        yield pairs, terms, theirs.update(list(zip(x, y, strict=True)))


ADVERSARY = {"lambda": 0.6, "lr_g": 0.03, "weight_decay_g": 0.1, "weight_decay_d": 0.2}
CASES = [
    *((name, {}) for name in ("ERM", "GroupDRO", "Mixup", "CORAL", "MMD", "SD", "SagNet")),
    *((name, {}) for name in ("Fish", "ANDMask", "SelfReg", "CausIRL_CORAL", "CausIRL_MMD")),
    ("IRM", {"irm_penalty_anneal_iters": 2}),
    ("VREx", {"vrex_penalty_anneal_iters": 2}),
    ("IB_ERM", {"ib_penalty_anneal_iters": 2}),
    ("IB_IRM", {"irm_penalty_anneal_iters": 2, "ib_penalty_anneal_iters": 4, "ib_lambda": 7}),
    ("Fishr", {"penalty_anneal_iters": 2}),
    ("EQRM", {"eqrm_burnin_iters": 5.5}),
    ("MLDG", {"n_meta_test": 1, "mldg_beta": 0.7}),
    ("MLDG", {"n_meta_test": 2}),
    ("DANN", {**ADVERSARY, "beta1": 0, "mlp_width": 9, "mlp_depth": 5, "d_steps_per_g_step": 2}),
    ("DANN", {"lambda": 0, "grad_penalty": 3, "mlp_width": 9}),
    ("CDANN", {**ADVERSARY, "mlp_width": 9}),
    ("MTL", {"mtl_ema": 0.6}),
    ("ARM", {"batch_size": 8}),
    ("RSC", {}),
    ("ERMPlusPlus", {"linear_steps": 1, "linear_lr": 0.05, "sma_start_iter": 4}),
    ("SANDMask", {}),
    ("SANDMask", {"tau": 0.2, "k": 1e-3}),
    ("IGA", {"penalty": 3}),
    ("TRM", {"iters": 2, "cos_lambda": 0.5, "groupdro_eta": 0.8}),
    *(
        (name, {"is_flipped": is_flipped, "is_normalized": not is_flipped})
        for name in ("CAD", "CondCAD")
        for is_flipped in (True, False)
    ),
    ("Transfer", {"t_lambda": 0.7}),
    ("Transfer", {"delta": 0.1, "lr_d": 0.5}),
    ("RDM", {"rdm_penalty_anneal_iters": 2, "rdm_lr": 0.005, "variance_weight": 0.3}),
    ("ADRMX", {"rmxd_lambda": 0, "weight_decay": 0, "mlp_width": 9, "cnt_lambda": 0.4}),
    ("URM", {"urm_discriminator_label_smoothing": 0.3, "urm_discriminator_lr": 0.01}),
    ("URM", {"urm_generator_output": "relu", "urm_discriminator_hidden_layers": 2}),
]


def test_every_one_has_a_case():
    assert {name for name, _ in CASES} == set(SHARED_NAMES)


@pytest.mark.parametrize(("name", "changes"), CASES, ids=[name for name, _ in CASES])
def test_updates_reach_domainbeds_weights(oracle, monkeypatch, name, changes):
    seen = []
    for pairs, _, _ in trained_alike(oracle, monkeypatch, name, changes):
        assert_close(*zip(*pairs, strict=True), atol=1e-7, rtol=0)
        seen.append(torch.cat([mine.detach().flatten() for mine, _ in pairs]))
    assert (seen[-1] - seen[0]).abs().max() > 0.01


def test_eqrms_quantile_is_domainbeds(oracle, monkeypatch):
    """Its gradient is not: DomainBed's flows through the ends of its bisection alone."""
    *_, (_, ours, theirs) = trained_alike(oracle, monkeypatch, "EQRM", {"eqrm_burnin_iters": 2}, 3)
    assert ours["loss"].item() == pytest.approx(theirs["loss"], abs=1e-8)


def test_domainbeds_default_sandmask_learns_nothing(oracle, monkeypatch):
    changes = {"tau": oracle.hparams_registry.default_hparams("SANDMask", "PACS")["tau"]}
    steps = trained_alike(oracle, monkeypatch, "SANDMask", {**changes, "weight_decay": 0})
    first, *_, last = (pairs[0][1].clone() for pairs, _, _ in steps)
    assert first.equal(last)
