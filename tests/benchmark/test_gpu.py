"""A GPU's results against the CPU's. They use random weights, so they need no download."""

import numpy as np
import pytest
import torch

from algorithms import ALGORITHMS
from benchmark.inputs.feeds import build_feed
from benchmark.training.network import NetworkLearner
from tests.sweeping import plan, sweep_here

pytestmark = pytest.mark.gpu
ONE = ["seeds=0", "targets=U", "search=random", "draws=1", "steps=11"]
RESNET = ["preset=small", "weights=random", "image_size=32", *ONE, "algorithms=ERM"]
# The others draw from the device's own generator, so their paths part from the CPU's.
SAME_DRAWS = ["ERM", "IRM", "GroupDRO", "Mixup", "CORAL", "MMD", "VREx", "SD", "IB_ERM", "Fishr"]
SAME_DRAWS += [
    "ERMPlusPlus",
    "IGA",
    "TRM",
    "IB_IRM",
    "CAD",
    "CondCAD",
    "CausIRL_CORAL",
    "RDM",
    "SAM",
]


def rows(out, *overrides):
    return sweep_here(out, *overrides).folder.table().rows


def assert_alike(on_gpu, on_cpu, tolerance):
    columns = ["val_loss", "train_loss", "target_loss", "v_mean_per_feature"]
    np.testing.assert_allclose(on_gpu[columns], on_cpu[columns], rtol=tolerance)


@pytest.mark.parametrize("algorithm", SAME_DRAWS)
def test_training_in_fp32_follows_the_cpu(tmp_path, algorithm):
    demo = [*ONE, f"algorithms={algorithm}"]
    assert_alike(rows(tmp_path / "g", *demo, "device=cuda"), rows(tmp_path / "c", *demo), 0.01)


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        (["precision=fp32"], 0.02),
        (["precision=bf16"], 0.1),
        (["precision=bf16", "compile=true"], 0.1),
    ],
    ids=["fp32", "bf16", "compiled"],
)
def test_an_augmented_resnet_follows_the_cpu(tmp_path, settings, tolerance):
    on_gpu = rows(tmp_path / "g", *RESNET, *settings, "device=cuda")
    assert_alike(on_gpu, rows(tmp_path / "c", *RESNET), tolerance)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_step_never_waits_for_the_gpu(tmp_path, algorithm):
    sweep = plan(tmp_path, *RESNET, f"algorithms={algorithm}", "device=cuda")
    setting = sweep.context
    inputs = build_feed(setting.protocol, sweep.dataset, setting.request.cache_dir).load("cuda")
    trainer = NetworkLearner(sweep.jobs[0].config, sweep.dataset, inputs)
    for step in range(9):
        trainer.update(step)
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = trainer.update(9)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(term.is_cuda for term in terms.values())
