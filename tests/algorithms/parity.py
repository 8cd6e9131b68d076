"""The toy problems on which each algorithm is compared with DomainBed's.

Weights and data come from NumPy's generator, so that they don't depend on torch's version.
"""

import json
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import nn

from algorithms import ALGORITHMS, Task

FIXTURE = Path(__file__).with_name("domainbed_weights.json")
WIDTH, CLASSES, DOMAINS, BATCH = 12, 3, 3, 8


class Featurizer(nn.Module):
    n_outputs = WIDTH

    def __init__(self, input_shape, hparams=None):
        super().__init__()
        self.layer = nn.Linear(int(np.prod(input_shape)), WIDTH)
        self.activation = nn.Identity()

    def forward(self, x):
        return self.activation(self.layer(x.flatten(1)).tanh())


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


def case_name(name, changes):
    return f"{name} {json.dumps(changes, sort_keys=True)}"


def input_shape(name):
    return (2, 2, 2) if name == "ARM" else (6,)


def build_ours(name, changes, patch):
    """Return our algorithm with high learning rates, and with seeded initial weights."""
    random = np.random.default_rng(0)

    def fill(tensor, low=-1.0, high=1.0, **_):
        tensor.data.copy_(torch.tensor(random.uniform(low, high, tensor.shape)))
        return tensor

    algorithm_class, shape = ALGORITHMS[name], input_shape(name)
    specs = algorithm_class.Hyperparameters.specs()
    rates = {key: 0.02 for key, spec in specs.items() if spec.unit == "rate"}
    hp = algorithm_class.Hyperparameters.from_dict({**rates, "weight_decay": 0.01, **changes})
    with patch.context() as building:
        building.setattr(torch.Tensor, "uniform_", fill)
        building.setattr(torch.Tensor, "normal_", lambda tensor, *_, **__: fill(tensor))
        algorithm = algorithm_class(Featurizer(shape), Task(shape, WIDTH, CLASSES, DOMAINS), hp)
    if name == "ADRMX":  # Its two featurizers would otherwise cancel.
        fill(algorithm.domain_featurizer.layer.weight)
    return algorithm


def compared_modules(name, ours):
    """Return those of our modules that have a counterpart in DomainBed, by name."""
    if name in ("Fish", "SagNet"):
        return {"all": ours}
    if name == "ERMPlusPlus":
        return {"learner": ours.learner, "averaged": nn.Sequential(ours.featurizer, ours.head)}
    return {key: module for key, module in ours.named_children() if list(module.parameters())}


def compared_parameters(name, ours):
    return [x for module in compared_modules(name, ours).values() for x in module.parameters()]


def project(parameters):
    """Return four fixed random projections of all the weights, which stand for them in a file."""
    weights = torch.cat([each.detach().flatten() for each in parameters]).numpy()
    return (np.random.default_rng(0).normal(size=(4, len(weights))) @ weights).tolist()


def updates(name, steps=6):
    """Yield each step with its inputs [domain, batch, ...] and its labels [domain, batch]."""
    random = np.random.default_rng(1)
    for step in range(steps):
        x = random.normal(size=(DOMAINS, BATCH, *input_shape(name)))
        y = (random.random((DOMAINS, BATCH)).argsort() + np.arange(DOMAINS)[:, None]) % CLASSES
        yield step, torch.tensor(x), torch.tensor(y)


def fix_draws(name, patch, step):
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
    if name == "SelfReg":
        # These two shuffles are the same whether drawn class by class or for the whole batch.
        calls = count()
        patch.setattr(torch, "sort", lambda values: values.sort(stable=True))
        patch.setattr(
            torch, "randperm", lambda n, **_: torch.arange(n).flip([0] * (next(calls) % 2))
        )
