"""What a sweep says and does about its device, with simulated cards."""

import json

import pytest
import torch
from torch import nn

from benchmark.backbones.backbone import Backbone
from benchmark.devices import find_device
from benchmark.drivers import diagnose_cuda
from benchmark.inputs.embedder import Embedder
from sweeps import jobs
from sweeps.composing import compose_config
from sweeps.plan_summary import plan_and_print_workload
from sweeps.timing import SweepTimeEstimate
from tests.sweeping import main_of, plan, stand_in_program, sweep_here

main = main_of("sweep")
ONE = ["algorithms=ERM", "hparams.lr=0.01", "seeds=0", "targets=U", "steps=3"]
CHEAP_PAPER = ["preset=paper", "backbone=cnn", "weights=random", "image_size=16", "dry_run=true"]


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Installs a card that torch, built for CUDA 13, does not find."""
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda script: stand_in_program(monkeypatch, tmp_path, "nvidia-smi", script)


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("echo NVIDIA A100, 535.104.05, 8.0", "whl/cu126"),
        ("echo NVIDIA B200, 570.86, 10.0", "whl/cu128"),
        ("case $1 in *compute_cap) exit 2;; esac; echo Tesla T4, 470.82", "whl/cu118"),
        ("echo Tesla K20, 418.87, 3.5", "Update the driver"),
    ],
)
def test_an_old_driver_gets_the_build_that_suits_it(card, script, advice):
    card(script)
    trouble = diagnose_cuda()
    assert ("needs 580" in trouble.cause, advice in trouble.remedy) == (True, True)


def test_other_reasons_for_no_gpu_are_told_apart(card, monkeypatch):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")

    card("exit 9")
    monkeypatch.setattr(torch.cuda, "init", too_old)
    assert "cu126" in diagnose_cuda().remedy
    card("echo NVIDIA A100, 580.65, 8.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES" in diagnose_cuda().cause
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "built without CUDA" in diagnose_cuda().cause
    assert "cu130" in diagnose_cuda().remedy


@pytest.mark.parametrize(("capability", "device"), [((7, 0), "cpu"), ((8, 9), "cuda")])
def test_a_card_that_torch_has_no_code_for_is_not_used(card, monkeypatch, capability, device):
    card("echo Tesla V100, 580.65, 7.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert find_device() == device
    assert device == "cuda" or "cu126" in diagnose_cuda().remedy


def test_a_gpu_preset_on_a_cpu_says_its_cost_and_why(card, tmp_path, capsys):
    card("echo NVIDIA A100, 535.104.05, 8.0")
    assert main([*CHEAP_PAPER, f"out={tmp_path}"]) == 0
    out, said = capsys.readouterr()
    assert "Device cpu, precision fp32. Expect about" in said
    assert all(words in said for words in ("NEEDS A CUDA GPU", "400 run(s)", "535.104", "cu126"))
    assert json.loads(out)["expected_seconds"] > 400 * 5001 * 1e-4
    assert main([*ONE, f"out={tmp_path}", "dry_run=true"]) == 0
    assert "The GPU is not in use. The NVIDIA A100 has driver" in capsys.readouterr().err
    assert main([*ONE, f"out={tmp_path}", "device=cuda"]) == 2
    assert "cu126" in capsys.readouterr().err


def test_a_clusters_time_follows_from_its_finished_runs(tmp_path):
    on_cluster = [*ONE, "launcher=slurm", "device=cuda", "seeds=[0,1,2]"]
    sweep = plan(tmp_path, *on_cluster)
    assert plan_and_print_workload(sweep).seconds is None
    seconds = sweep_here(tmp_path, *ONE).jobs[0].folder.read("status")["seconds"]
    assert plan_and_print_workload(sweep).seconds == 2 * seconds


def test_an_apple_gpu_gets_the_probe(card, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert compose_config(["dataset=PACS"]).preset == "probe"


def test_fp32_and_embeddings_are_not_tf32(tmp_path, monkeypatch):
    seen = []

    def note(*_):
        seen.append(torch.backends.cudnn.allow_tf32)

    network = nn.Flatten()
    network.register_forward_hook(note)
    Embedder(Backbone(network, 12, ""))(torch.zeros(1, 2, 2, 3, dtype=torch.uint8))
    monkeypatch.setattr(jobs, "store_adapted", note)
    for precision in ("fp32", "bf16"):
        sweep_here(tmp_path, *ONE, f"precision={precision}")
    assert (seen, torch.backends.cudnn.allow_tf32) == ([False, False, True], True)


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        ([], "fp32"),
        (["launcher.partition=new"], "bf16"),
        (["launcher.partition=any"], "bf16"),
        (["launcher.partition=any", "launcher.sbatch.constraint=v100"], "fp32"),
        (["precision=bf16"], "bf16"),
    ],
)
def test_a_clusters_precision_follows_its_cards(tmp_path, monkeypatch, settings, precision):
    listed = "old* gpu:tesla_t4:4 x\nnew gpu:a100:8 x\nany gpu:2 V100\nany gpu:2 rtx6000ada"
    stand_in_program(monkeypatch, tmp_path, "sinfo", f"echo '{listed}'")
    sweep = plan(tmp_path, *ONE, "launcher=slurm", "device=auto", "precision=auto", *settings)
    assert sweep.context.protocol.precision == precision


def test_a_job_refuses_bf16_that_was_assumed_wrongly(tmp_path, monkeypatch):
    stand_in_program(monkeypatch, tmp_path, "sinfo", "echo 'all* gpu:1 x'")
    monkeypatch.setattr(jobs, "has_bf16", lambda device: False)
    sweep = plan(tmp_path, *ONE, "launcher=slurm", "device=auto", "precision=auto")
    result = jobs.JobRunner(sweep.context, "cpu").run_job(sweep.jobs[0])
    assert (result.state, "Set precision=fp32" in result.reason) == ("failed", True)


@pytest.mark.parametrize(
    ("has_bf16", "settings", "expected", "advice"),
    [
        (True, ["preset=probe"], ("fp32", "fp32"), "precision=bf16 would be faster"),
        (True, ["preset=probe", "precision=auto"], ("fp32", "fp32"), "bf16 would be faster"),
        (True, ["preset=small"], ("fp32", "fp32"), "precision=bf16 would be faster"),
        (True, ["preset=tune"], ("bf16", "fp32"), ""),
        (True, ["preset=deploy"], ("bf16", "bf16"), ""),
        (True, ["preset=deploy", "launcher=slurm"], ("fp32", "fp32"), ""),
        (False, ["preset=deploy"], ("fp32", "fp32"), ""),
        (False, ["preset=probe", "precision=bf16"], ("bf16", "bf16"), "fp32 would be faster"),
    ],
)
def test_new_presets_take_a_cpus_bf16_and_old_ones_mention_it(
    tmp_path, monkeypatch, capsys, has_bf16, settings, expected, advice
):
    monkeypatch.setattr("benchmark.devices.has_cpu_flag", lambda instructions: has_bf16)
    monkeypatch.setattr(
        "sweeps.plan_summary.estimate_sweep_time", lambda *_: SweepTimeEstimate({}, "")
    )
    sweep = plan(tmp_path, *ONE, "backbone=torchvision/resnet18", *settings)
    plan_and_print_workload(sweep)
    said, protocol = capsys.readouterr().err, sweep.context.protocol
    assert (protocol.precision, protocol.embedding_precision) == expected
    assert advice in said if advice else "faster" not in said


def test_only_bf16_embeddings_enter_a_runs_name(tmp_path):
    def named_by(*settings):
        return plan(tmp_path, *ONE, "preset=probe", *settings).jobs[0].config.to_dict()["protocol"]

    as_released = named_by("precision=bf16", "embedding_precision=fp32")
    assert as_released == {**named_by(), "precision": "bf16"}
    assert named_by("precision=bf16") == {**as_released, "embedding_precision": "bf16"}
    assert "embedding_precision" not in as_released
    with pytest.raises(ValueError, match="embedding_precision is for frozen=true"):
        plan(tmp_path, *ONE, "embedding_precision=bf16")
