"""The settings that follow the authors' code."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.utils.fusion import fuse_conv_bn_eval

import selection
from benchmark.backbones.catalogue import build_backbone
from benchmark.backbones.frozen_norm import fold_for_training
from benchmark.common.errors import UserError
from selection.predictions.columns import with_prediction_columns
from selection.published import differences_from_paper
from sweeps.deploy.model.loading import load
from tests.sweeping import TINY, main_of, plan, sweep_here, write_images

SMALL = ["backbone=test_resnet", "weights=random", "image_size=32", "steps=2", "seeds=0"]
SMALL += ["algorithms=ERM", "targets=c", "hparams.batch_size=4"]


def test_folding_gives_torchs_fused_layers_and_leaves_no_norm():
    network = build_backbone("torchvision/resnet18", "random", (3, 32, 32)).network.eval()
    for norm in (x for x in network.modules() if isinstance(x, torch.nn.BatchNorm2d)):
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            values.data.uniform_(0.5, 1)
    x, before = torch.randn(2, 3, 32, 32), copy.deepcopy(network)
    fold_for_training(network)
    fused = fuse_conv_bn_eval(before.conv1, before.bn1)
    torch.testing.assert_close(network.conv1.state_dict(), fused.state_dict())
    torch.testing.assert_close(network(x), before(x))
    assert not any(isinstance(each, torch.nn.BatchNorm2d) for each in network.modules())
    network(x).sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_the_preset_splits_each_run_augments_the_sources_and_exports(tmp_path):
    data = write_images(tmp_path / "data", size=32)
    sweep = sweep_here(tmp_path / "runs", "preset=authors", *SMALL, f"dataset={data}")
    rows = with_prediction_columns(sweep.folder.table()).rows
    first, second = map(selection.validation_predictions, rows.itertuples())
    assert set(first.ids) != set(second.ids)

    assert main_of("export")([tmp_path / "runs", tmp_path / "model", "--run", rows.run[0]]) == 0
    model, target = load(tmp_path / "model"), selection.target_predictions(rows.iloc[0])

    def gap(stored):
        plain = model.probabilities([sweep.dataset.paths[row] for row in stored.ids])
        return np.abs(plain - torch.tensor(stored.logits).softmax(1).numpy()).max()

    assert gap(target) < 1e-5 < gap(first)
    assert differences_from_paper(sweep.study, rows)[1] == []


@pytest.mark.parametrize("backbone", ["torchvision/resnet50", "timm/resnet50.tv_in1k"])
def test_a_report_names_each_departure_and_no_other(tmp_path, backbone):
    from tests.selection.synthetic_tables import grid_rows, table_of

    rows = table_of(grid_rows()).rows
    for precision, said in (("fp32", []), ("bf16", ["bf16, not fp32"])):
        study = plan(
            tmp_path, "preset=paper", f"backbone={backbone}", f"precision={precision}"
        ).study
        major, minor = differences_from_paper(study, rows)
        assert (major, minor[3:]) == ([], said)
        assert [x.split()[0] for x in minor[:3]] == ["batch", "a", "validation"]


@pytest.mark.parametrize("setting", ["fold_batch_norm", "augment_evaluation"])
def test_a_setting_that_would_do_nothing_is_refused(tmp_path, setting):
    with pytest.raises(UserError, match=setting):
        plan(tmp_path, *TINY, f"{setting}=true")


@pytest.mark.slow
def test_the_papers_network_is_the_same_under_either_name():
    names, x = ("torchvision/resnet50", "timm/resnet50.tv_in1k"), torch.randn(1, 3, 64, 64)
    first, second = (build_backbone(name, "pretrained", (3, 64, 64)) for name in names)
    torch.testing.assert_close(first.network(x), second.network(x))
    assert (first.mean, first.std) == (second.mean, second.std)


def test_a_cell_limit_shrinks_only_the_sources_training_samples(tmp_path):
    data = f"dataset={write_images(tmp_path / 'data', count=20)}"
    whole, few = (
        sweep_here(tmp_path, *TINY, data, "algorithms=ERM", "targets=a", *more)
        for more in ([], ["max_cell_size=6"])
    )
    candidate = few.jobs[0].folder.read_candidate("step20")
    assert (~candidate.sources.is_validation).sum() == 2 * 2 * 6
    columns = ["val_loss", "target_loss"]
    assert few.folder.table().rows[columns].equals(whole.folder.table().rows[columns])
