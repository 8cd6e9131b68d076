"""A short ResNet-50 run of the `paper` preset, with its evaluation and snapshot."""

import shutil
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from benchmark.common.machine import keep_freed_memory, usable_cores
from benchmark.data.split import split_domains
from benchmark.inputs import kind_of
from benchmark.training.run import train_run
from tests.bench import plain_loop
from tests.bench.harness import Row, apart, timed
from tests.sweeping import plan

# (steps, images in each cell). A whole run evaluates one image for every 24 that it trains on.
_SIZES = {"cpu": (6, 3), "cuda": (300, 150)}


def subset(place, device):
    dataset, root = place.pacs(), place.scratch / f"subset-{device}"
    for domain, name in enumerate(dataset.domains):
        for label in (0, 1):
            rows = np.flatnonzero((dataset.domain_ids == domain) & (dataset.labels == label))
            (folder := root / name / dataset.classes[label]).mkdir(parents=True, exist_ok=True)
            for row in rows[: _SIZES[device][1]]:
                shutil.copyfile(dataset.paths[row], folder / Path(dataset.paths[row]).name)
    return root


def planned(place, device):
    return plan(
        place.scratch / "runs",
        *("preset=paper", "backbone=timm/resnet50.a1_in1k", f"weights={place.weights}"),
        *("algorithms=ERM", "hparams.lr=5e-5", "seeds=0", "targets=S", "scoring.min_cell_size=2"),
        f"dataset={subset(place, device)}",
        f"cache_dir={place.scratch / 'cache'}",
        f"steps={_SIZES[device][0]}",
        f"threads={usable_cores()}",
        f"device={device}",
    )


def ours(place, device):
    from benchmark.inputs.augment import on_cpu  # noqa: F401

    sweep = planned(place, device)
    job, setting = sweep.jobs[0], sweep.setting
    kind_of(setting.protocol).backbone(
        (3, 224, 224)
    )  # Neither side is timed while it loads weights.
    keep_freed_memory()

    def run():
        inputs = kind_of(setting.protocol).open(sweep.dataset, setting.request.cache_dir, device)
        train_run(job.config, sweep.dataset, inputs, job.folder, setting.execution)

    seconds, _ = timed(run)
    candidate = job.folder.read_candidate(f"step{_SIZES[device][0] - 1}")
    return seconds, np.concatenate([candidate.sources.features, candidate.target.features])


def plain(place, device):
    """Its draws differ from ours, so its answer is its features under the weights we trained."""
    sweep, steps = planned(place, device), _SIZES[device][0]
    model = plain_loop.make_model(2, place.weights == "pretrained").to(device)
    torch.backends.cudnn.benchmark = True

    def run():
        plain_loop.train(
            model, sweep.dataset, split_domains(sweep.dataset, 0)[:3], steps, 5e-5, device
        )
        np.save(place.scratch / "features", plain_loop.evaluate(model, sweep.dataset, device)[1])
        torch.save(model.state_dict(), place.scratch / "weights.pt")

    seconds, _ = timed(run)
    trained = safetensors.torch.load_file(sweep.jobs[0].folder.weights_path(f"step{steps - 1}"))
    model[0].load_state_dict(
        {key: trained[f"featurizer.network.{key}"] for key in model[0].state_dict()}
    )
    return seconds, plain_loop.evaluate(model, sweep.dataset, device)[1]


def rows(place, device="cpu"):
    mine, peer = apart(ours, place, device), apart(plain, place, device)
    difference = np.linalg.norm(mine.answer - peer.answer) / np.linalg.norm(peer.answer)
    work = f"ResNet-50 run of {_SIZES[device][0]} steps, {device.upper()}"
    yield Row(work, "Plain loop", mine, peer, difference, 0.001 if device == "cpu" else 0.05)


def gpu_rows(place):
    if torch.cuda.is_available():
        yield from rows(place, "cuda")
