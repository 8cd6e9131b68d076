"""A ResNet-50 run as a whole command, against DomainBed's own train.py."""

import json
import sys
from dataclasses import replace

import timm
import torch

from benchmark.backbones.pretrained import PAPER_WEIGHTS
from benchmark.common.machine import usable_cores
from benchmark.devices import has_bf16
from tests.bench.ceilings import forward_flop
from tests.bench.harness import Row, run_with_estimate, whole
from tests.sweeping import rows_of

_BACKBONE = "torchvision/resnet50"
# (steps, images of each domain). Both sides evaluate every image after the first and last step.
_SIZES = {"cpu": (12, 70), "cuda": (300, 400)}
_BATCH, _RATE = 32, 5e-5
# The two sides draw other batches and heads, and DomainBed evaluates augmented images.
_TOLERANCE = 0.15


def _torch_home(place):
    """It holds our first weights under the name that DomainBed would download."""
    from torchvision.models import ResNet50_Weights

    folder = place.scratch / "torch" / "hub" / "checkpoints"
    folder.mkdir(parents=True, exist_ok=True)
    network = timm.create_model(PAPER_WEIGHTS.partition("/")[2], place.weights == "pretrained")
    torch.save(network.state_dict(), folder / ResNet50_Weights.IMAGENET1K_V1.url.rpartition("/")[2])
    return str(place.scratch / "torch")


def _domainbed(place, device):
    (steps, per_domain), out = _SIZES[device], place.scratch / f"domainbed-{device}"
    hparams = {"resnet18": False, "resnet50_augmix": False, "freeze_bn": True}
    hparams |= {"batch_size": _BATCH, "lr": _RATE}
    side = whole(
        "domainbed.scripts.train",
        *("--dataset", "PACS", "--data_dir", place.sample(per_domain).parent, "--test_envs", 3),
        *("--algorithm", "ERM", "--hparams", json.dumps(hparams)),
        *("--steps", steps, "--output_dir", out),
        code=place.domainbed,
        shared_once=True,
        TORCH_HOME=_torch_home(place),
        **({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}),
    )
    last = json.loads((out / "results.jsonl").read_text().splitlines()[-1])
    return replace(side, answer=sum(last[f"env{source}_in_acc"] for source in range(3)) / 3)


def _ours(place, work, device, precision):
    (steps, per_domain), out = _SIZES[device], place.scratch / f"tuned-{device}-{precision}"
    side = run_with_estimate(
        place,
        work,
        *("preset=tune", f"backbone={_BACKBONE}", f"weights={place.weights}", "image_size=224"),
        *(f"dataset={place.sample(per_domain)}", "targets=sketch", "seeds=0"),
        *("algorithms=ERM", f"hparams.lr={_RATE}", f"hparams.batch_size={_BATCH}"),
        *(f"steps={steps}", "first_candidate=0", f"candidate_every={steps}"),
        *(f"device={device}", f"threads={usable_cores()}", f"precision={precision}"),
        *(f"out={out}", f"cache_dir={out}-cache"),
        shared_once=True,
    )
    return replace(side, answer=rows_of(out).query("is_last").train_acc.item())


def rows(place, device="cpu"):
    if not (place.domainbed / "domainbed").is_dir():
        print(f"  Skipped: no DomainBed in {place.domainbed}. See --domainbed.", file=sys.stderr)
        return
    steps, per_domain = _SIZES[device]
    flop = forward_flop(_BACKBONE) * (3 * steps * 3 * _BATCH + 2 * 4 * per_domain)
    peer = _domainbed(place, device)
    for precision in ("fp32", "bf16")[: 1 + has_bf16(device)]:
        work = f"Fine-tune ResNet-50 for {steps} steps, {device.upper()}, {precision}"
        mine, limit = (
            _ours(place, work, device, precision),
            precision if device == "cpu" else "the GPU",
        )
        difference = abs(mine.answer - peer.answer)
        yield Row(work, "DomainBed", mine, peer, difference, _TOLERANCE, flop, limit)


def gpu_rows(place):
    if torch.cuda.is_available():
        yield from rows(place, "cuda")
