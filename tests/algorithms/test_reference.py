"""The algorithms against DomainBed's weights, and against their definitions written naively."""

import json
from itertools import combinations

import pytest
import torch
from torch.nn.functional import cross_entropy

from tests.algorithms.toys import build


@pytest.fixture
def batch():
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(3, 8, 6, generator=generator, dtype=torch.float64)
    return x, torch.randint(3, (3, 8), generator=generator)


@pytest.mark.parametrize("name", ["ERM", "IRM", "GroupDRO", "CORAL", "MMD", "VREx", "SD", "IB_ERM"])
def test_six_updates_reach_domainbeds_weights(shared, name):
    reference = json.loads((shared / "reference" / "algorithm_steps.json").read_text())
    case = reference["cases"][name]
    rates = {key: reference[key] for key in ("lr", "weight_decay")}
    algorithm = build(name, **rates, **case["hyperparameters"])
    first, head = algorithm.featurizer[0], algorithm.head
    weights = {"W1": first.weight, "b1": first.bias, "W2": head.weight, "b2": head.bias}
    for key, weight in weights.items():
        weight.data = torch.tensor(reference["initial"][key], dtype=torch.float64)
    for step, (x, y) in enumerate(zip(reference["x"], reference["y"], strict=True)):
        algorithm.update(torch.tensor(x, dtype=torch.float64), torch.tensor(y), step)
    for key, weight in weights.items():
        expected = torch.tensor(case["final"][key], dtype=torch.float64)
        torch.testing.assert_close(weight.data, expected, atol=1e-8, rtol=0)


def test_irm_penalty_is_the_product_of_two_gradients_at_a_dummy_scale(batch):
    x, y = batch
    algorithm, scale = build("IRM"), torch.ones((), dtype=torch.float64, requires_grad=True)

    def slope(domain, rows):
        loss = cross_entropy(algorithm.predict(x[domain, rows]) * scale, y[domain, rows])
        return torch.autograd.grad(loss, scale)[0]

    expected = sum(slope(e, slice(0, None, 2)) * slope(e, slice(1, None, 2)) for e in range(3)) / 3
    torch.testing.assert_close(algorithm.loss(x, y, 0)[1]["penalty"], expected)


def test_irm_drops_adams_state_just_before_the_switch(batch):
    algorithm = build("IRM", irm_penalty_anneal_iters=3)
    counts = []
    for step in range(5):
        algorithm.update(*batch, step)
        counts.append(int(algorithm.optimizers[0].state[algorithm.head.weight]["step"]))
    assert counts == [1, 2, 3, 1, 2]


@pytest.mark.parametrize("width", [5, 40], ids=["narrow", "wider than the batch"])
def test_coral_penalty_compares_means_and_covariances(batch, width):
    x, y = batch
    algorithm = build("CORAL", width)
    distances = [
        (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()
        for a, b in combinations(map(algorithm.features, x), 2)
    ]
    torch.testing.assert_close(algorithm.loss(x, y, 0)[1]["penalty"], sum(distances) / 3)


def test_groupdro_weights_grow_with_the_risks(batch):
    x, y = batch
    algorithm = build("GroupDRO", groupdro_eta=0.7)
    risks = torch.stack([cross_entropy(algorithm.predict(x[e]), y[e]) for e in range(3)])
    algorithm.loss(x, y, 0)
    torch.testing.assert_close(algorithm.loss(x, y, 1)[0], (1.4 * risks).softmax(0) @ risks)


def test_mixup_mixes_inputs_and_cross_entropies_by_one_share_a_pair(batch):
    x, y = batch
    algorithm = build("Mixup", mixup_alpha=1.0)
    torch.manual_seed(5)
    order, shares = torch.randperm(3), algorithm.draw_pair_weights(3)
    expected = 0
    for i, j, share in zip(order, order.roll(-1), shares, strict=True):
        logits = algorithm.predict(share * x[i] + (1 - share) * x[j])
        expected += share * cross_entropy(logits, y[i]) + (1 - share) * cross_entropy(logits, y[j])
    torch.manual_seed(5)
    torch.testing.assert_close(algorithm.loss(x, y, 0)[0], expected / 3)


def test_mixup_shares_have_the_variance_of_their_beta_distribution():
    shares = torch.tensor(build("Mixup", mixup_alpha=0.2).draw_pair_weights(20_000))
    assert shares.var() == pytest.approx(1 / (4 * (2 * 0.2 + 1)), abs=0.005)
