import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmark.common.errors import UserError
from selection import measure, rank_modules
from selection.external.activations import LayerRecorder

Y, D = torch.arange(100) % 2, (torch.arange(100) >= 30).long()
NOISE = torch.randn(100, 2, generator=torch.Generator().manual_seed(0))
# The first input tells the class, and the second the domain.
X = torch.stack([2 * Y - 1, 5 * D], 1) + NOISE


def by_domain(x=X, y=Y):
    parts = {"near": D == 0, "far": D == 1}
    return {name: DataLoader(TensorDataset(x[at], y[at]), 16, True) for name, at in parts.items()}


def network(leak):
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU(inplace=True), nn.Linear(2, 2))
    weights = {"0.weight": torch.tensor([[-1, leak], [1.0, leak]]), "2.weight": torch.eye(2)}
    model.load_state_dict({**weights, "2.bias": torch.zeros(2)})
    return model


def test_the_table_matches_a_computation_by_hand():
    models = {"leaky": network(1.0), "steady": network(0.0), "between": network(0.2)}
    table = rank_modules(models, by_domain(), "0", r0=0.5).set_index("model")
    assert list(table.index) == ["steady", "between", "leaky"]
    for name, model in models.items():
        hits = (model(X).argmax(1) == Y).double()
        accuracy = (hits[:30].mean() + hits[30:].mean()).item() / 2
        variation = measure(model[0](X), Y, D).variation.mean()  # before the in-place ReLU
        assert table.val_acc[name] == pytest.approx(accuracy)
        assert table.score[name] == pytest.approx(accuracy - 0.5 * variation, abs=1e-6)


def test_every_form_of_loader_and_a_models_own_dtype():
    expected = rank_modules([network(1.0)], by_domain(), "0").v_mean[0]
    triples = DataLoader(TensorDataset(X, Y[:, None], D), 32)
    named = ((X[at], Y[at].numpy(), name) for name, at in (("a", D == 0), ("b", D == 1)))
    halves = [DataLoader(TensorDataset(X[at], Y[at], D[at]), 9) for at in (Y == 0, Y == 1)]
    for loaders in (triples, named, halves):
        table = rank_modules([network(1.0), network(1.0).double()], loaders, "0", r0=1)
        np.testing.assert_allclose(table.v_mean, expected, atol=1e-5)


def test_accuracy_comes_from_validation_loaders_or_is_given():
    model = {"m": network(0.0)}
    right = rank_modules(model, by_domain(), "1").val_acc[0]
    flipped = rank_modules(model, by_domain(), {"m": "1"}, validation=by_domain(y=1 - Y))
    assert flipped.val_acc[0] == pytest.approx(1 - right)
    with pytest.warns(UserWarning, match="tie"):
        table = rank_modules([network(0.0), network(1.0)], by_domain(), "0", val_acc=[0.9, 0.95])
    assert list(table.val_acc) == [0.95, 0.9]


@pytest.mark.parametrize("fails", [False, True])
def test_models_and_data_are_left_as_they_were(fails):
    model = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(2), nn.Dropout(), nn.Linear(2, 2))
    model[2].eval()
    state, modes = copy.deepcopy(model.state_dict()), [each.training for each in model.modules()]
    x = X.repeat(1, 2) if fails else X.clone()
    if fails:
        with pytest.raises(RuntimeError):
            rank_modules(model, [(x, Y, D)], "2")
    else:
        rank_modules(model, [(x, Y, D)], "2")
    assert torch.equal(x[:, :2], X)
    assert [each.training for each in model.modules()] == modes
    assert not any(each._forward_hooks for each in model.modules())
    torch.testing.assert_close(model.state_dict(), state)


@pytest.mark.parametrize(
    ("first", "shape", "positions"),
    [
        (nn.Conv2d(2, 3, 1), (2, 3, 3), (2, 3)),
        (nn.Conv1d(2, 3, 1), (2, 3), 2),
        (nn.Linear(2, 3), (3, 2), 1),
        (nn.Linear(2, 3), (3, 3, 2), (1, 2)),
        (nn.Identity(), (4, 5), 1),
    ],
    ids=["maps", "signals", "tokens", "channels last", "bare tokens"],
)
def test_positions_are_pooled_even_where_the_shape_is_ambiguous(first, shape, positions):
    model, x = nn.Sequential(first, nn.Tanh()), torch.randn(6, *shape)
    features, _ = LayerRecorder("m", model, "1", None).features_and_output(x, 6)
    torch.testing.assert_close(features, model(x).mean(positions))


def test_a_pool_of_ones_own_and_a_layer_that_returns_a_tuple():
    model, x = nn.GRU(2, 3, batch_first=True), torch.randn(6, 4, 2)
    mean, _ = LayerRecorder("m", model, "", None).features_and_output(x, 6)
    last, _ = LayerRecorder("m", model, "", lambda output: output[0][:, -1]).features_and_output(
        x, 6
    )
    torch.testing.assert_close((mean, last), (model(x)[0].mean(1), model(x)[0][:, -1]))


def test_the_input_goes_to_the_models_device():
    assert LayerRecorder("m", network(0.0).to("meta"), "0", None).output(X).is_meta


SHARED = nn.ReLU()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"models": nn.TransformerEncoderLayer(2, 1, 2), "layer": "nrom1"}, "mean 'norm1'"),
        ({"layer": "features"}, "top layers are: 0, 1, 2"),
        ({"layer": {"other": "0"}}, "no entry"),
        ({"models": nn.Sequential(SHARED, SHARED)}, "runs 2 times"),
        ({"models": nn.Sequential(nn.Linear(2, 1))}, "Pass val_acc"),
        ({"models": [network(0.0).state_dict()]}, "must be a plain"),
        ({"models": {}}, "empty"),
        ({"loaders": by_domain()["near"]}, "map each domain"),
        ({"loaders": {"near": by_domain()["near"]}}, "two source domains"),
        ({"loaders": {**by_domain(), "gone": []}}, "no batch for the domain 'gone'"),
        ({"loaders": by_domain(y=Y + 1)}, "Number the classes from 0"),
        ({"val_acc": [93]}, "fractions"),
        ({"val_acc": [0.9], "validation": by_domain()}, "not both"),
        ({"pool": lambda output: output.sum(0)}, "pool="),
    ],
)
def test_mistakes(changes, expected):
    with pytest.raises(UserError, match=expected):
        rank_modules(**{"models": [network(0.0)], "loaders": by_domain(), "layer": "0", **changes})
