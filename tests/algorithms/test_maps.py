"""Feature maps against the libraries' own, and the two algorithms that use them."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, softplus
from torch.testing import assert_close

from algorithms import (
    ALGORITHMS,
    AlgorithmError,
    FrozenCopy,
    Task,
    feature_maps,
    find_algorithm,
    stage_widths,
)
from algorithms.versions import source_digest
from benchmark.backbones.catalogue import build_backbone
from benchmark.backbones.pooling import PooledModel
from benchmark.training.model import Featurizer
from benchmark.training.weights import load_weights
from tests.sweeping import main_of

SHAPE = (3, 32, 32)


def torchvisions(x):
    from torchvision.models._utils import IntermediateLayerGetter

    network = build_backbone("torchvision/resnet18", "random", SHAPE).network.eval()
    getter = IntermediateLayerGetter(network, {f"layer{n}": n for n in (1, 2, 3, 4)})
    return network, list(getter(x).values())


def timms(name, indices, **options):
    def make(x):
        import timm

        network = timm.create_model(name, num_classes=0, **options).eval()
        return network, network.forward_intermediates(
            x, indices, intermediates_only=True, output_fmt="NCHW"
        )

    return make


def hugging_faces(x):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "image_size": 32, "patch_size": 16}
    model = transformers.Dinov2Model(transformers.Dinov2Config(num_hidden_layers=8, **sizes)).eval()
    return PooledModel(model), [
        x.mT for x in model(x, output_hidden_states=True).hidden_states[2::2]
    ]


SWIN = {"img_size": 32, "embed_dim": 6, "depths": (1, 1, 1), "num_heads": (1, 1, 1)}
VIT = {"img_size": 32, "depth": 8, "class_token": False, "global_pool": "avg"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        torchvisions,
        timms("test_resnet", 4),
        timms("test_convnext", 4),
        timms("test_vit", [1, 3, 5, 7], **VIT),
        timms("swin_tiny_patch4_window7_224", 3, **SWIN),
        hugging_faces,
    ],
    ids=["torchvision", "ResNet", "ConvNeXt", "ViT", "Swin", "Hugging Face"],
)
def test_the_maps_are_the_librarys_own_and_a_change_reaches_the_features(make):
    x = torch.randn(2, *SHAPE)
    network, expected = make(x)
    featurizer = Featurizer(network, 0, bf16=False).eval()
    with feature_maps(featurizer) as maps:
        features = featurizer(x)
    flat = [[each.flatten(2) for each in both] for both in (maps, expected)]
    assert_close(*flat, atol=1e-4, rtol=1e-4)
    assert stage_widths(featurizer, Task(SHAPE, 0, 0, 0)) == [each.shape[1] for each in expected]
    with feature_maps(featurizer, lambda stage, maps: maps.flip(0) if stage == 1 else maps):
        assert_close(featurizer(x), features.flip(0), atol=1e-4, rtol=1e-4)
    assert_close(featurizer(x), features)


def on_cnn(name, domains=3, bf16=False, **hparams):
    torch.manual_seed(0)
    featurizer = Featurizer(build_backbone("cnn", "random", (3, 8, 8)).network, 0, bf16)
    rule, task = ALGORITHMS[name], Task((3, 8, 8), 128, 2, domains)
    x, y = torch.randn(domains, 2, 3, 8, 8), torch.arange(2).repeat(domains, 1)
    return rule(featurizer, task, rule.Hyperparameters(**hparams)), x, y


def test_under_bf16_a_change_works_in_float32():
    algorithm, x, _ = on_cnn("ERM", bf16=True)
    seen = []
    with feature_maps(algorithm.featurizer, lambda _, m: seen.append((m @ m).dtype) or m):
        algorithm.features(x[0])
    assert seen == [torch.float32] * 3


def test_mixstyle_gives_all_but_the_last_stage_mixed_statistics(monkeypatch):
    algorithm, x, y = on_cnn("MixStyle", mixstyle_p=1)
    algorithm, x = algorithm.double(), x.double()
    partners, shares = torch.tensor([2, 5, 4, 0, 1, 3]), torch.rand(6)
    monkeypatch.setattr(algorithm, "draw", lambda count: (partners, shares))
    network, z = algorithm.featurizer.network, x.flatten(0, 1)
    own = shares.double().view(6, 1, 1, 1)
    for start in (0, 3):
        z = network[start : start + 3](z)
        mean = z.mean((2, 3), keepdim=True).detach()
        deviation = ((z - mean).square().mean((2, 3), keepdim=True) + 1e-6).sqrt().detach()
        z = (z - mean) / deviation * (own * deviation + (1 - own) * deviation[partners])
        z = z + own * mean + (1 - own) * mean[partners]
    losses = [
        algorithm.loss(x, y, 0)[0],
        cross_entropy(algorithm.head(network[6:](z)), y.flatten()),
    ]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(each, list(algorithm.parameters())) for each in losses))


def test_mixstyle_draws_any_partner_of_another_domain_and_mixes_half_the_time():
    algorithm, _, _ = on_cnn("MixStyle")
    partners, shares = map(torch.stack, zip(*(algorithm.draw(6) for _ in range(400)), strict=True))
    for sample in range(6):
        assert set(partners[:, sample].tolist()) == {x for x in range(6) if x // 2 != sample // 2}
    assert shares.var() == pytest.approx(1 / (4 * (2 * 0.1 + 1)), abs=0.01)
    maps = torch.randn(6, 2, 3)
    assert 160 < sum(algorithm.mix_styles(0, maps) is maps for _ in range(400)) < 240


def test_miro_equals_a_plain_loop_beside_a_copy_of_the_first_weights():
    algorithm, x, y = on_cnn("MIRO", lr=1e-3, miro_lambda=0.3)
    algorithm, x = algorithm.double(), x.double()
    network, head = copy.deepcopy((algorithm.featurizer.network, algorithm.head))
    first, raws = copy.deepcopy(network), copy.deepcopy(algorithm.raw_variances)
    assert all(softplus(raw).allclose(torch.tensor(0.1).double()) for raw in raws)
    model = {"params": [*network.parameters(), *head.parameters()]}
    optimizer = torch.optim.Adam([model, {"params": list(raws), "lr": 1e-2}], lr=1e-3)
    for step in range(3):
        total = cross_entropy(head(network(x.flatten(0, 1))), y.flatten())
        for end, raw in zip((3, 6, 9), raws, strict=True):
            now, then = (each[:end](x.flatten(0, 1)) for each in (network, first))
            variance = softplus(raw)[:, None, None]
            total = total + 0.3 * ((now - then) ** 2 / variance + variance.log()).mean() / 2
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
        assert_close(algorithm.update(x, y, step)["loss"], total)
    assert_close(algorithm.raw_variances.state_dict(), raws.state_dict())
    assert_close(algorithm.featurizer.network.state_dict(), network.state_dict())


def test_a_frozen_copy_holds_no_state_and_refuses_to_predict():
    frozen = FrozenCopy(nn.Sequential(nn.Linear(2, 2), nn.Dropout())).train()
    assert not frozen.state_dict()
    assert frozen(torch.ones(50, 2)).all()
    with pytest.raises(AlgorithmError, match="not stored"):
        frozen.eval()(torch.ones(1, 2))


@pytest.mark.parametrize("name", ["ERMPlusPlus", "ADRMX", "MIRO"])
def test_a_second_backbone_is_not_stored_with_candidates(name):
    ours, erms = (on_cnn(each)[0].candidate_state().values() for each in (name, "ERM"))
    assert sum(map(torch.numel, ours)) < 1.2 * sum(map(torch.numel, erms))


@pytest.mark.parametrize("inputs", [[], ["backbone=cnn", "frozen=true"]], ids=["mlp", "probe"])
def test_a_sweep_without_maps_is_refused_before_any_run(tmp_path, capsys, inputs):
    words = ["preset=digits", "algorithms=[ERM,MIRO,MixStyle]", f"out={tmp_path}", *inputs]
    assert main_of("sweep")(words) == 2
    assert "MIRO can't run on " in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_miro_also_holds_a_resnets_stem():
    network = build_backbone("torchvision/resnet18", "random", (3, 32, 32)).network
    featurizer, x = Featurizer(network, 0, bf16=False), torch.randn(2, 3, 32, 32)
    miro = find_algorithm("MIRO")(featurizer, Task((3, 32, 32), 512, 2, 2))
    assert [len(raw) for raw in miro.raw_variances] == [64, 64, 128, 256, 512]
    with feature_maps(featurizer, with_stem=True) as maps:
        featurizer(x)
    assert_close(maps[0], network.maxpool(network.bn1(network.conv1(x)).relu()))
    stored = {name: each.numpy() for name, each in miro.candidate_state().items()}
    load_weights(miro, stored | {"raw_variances.0": torch.ones(3).numpy()})  # as in format 2
    assert source_digest(type(miro)) != source_digest(find_algorithm("ERM")) == ""
