"""A ResNet's training step with its first three stages frozen, against the whole network's.

python -m tests.bench.freezing
"""

import time

import torch

from algorithms import Task
from benchmark.backbones.catalogue import build_backbone
from benchmark.common.machine import keep_freed_memory, processor_name
from benchmark.config import RunConfig, TrainingProtocol
from benchmark.training.model import build_algorithm

SHAPE, SOURCES, BATCH, REPEATS = (3, 224, 224), 3, 4, 4


def stepper(name, **hparams):
    backbone = build_backbone(name, "random", SHAPE)
    config = RunConfig(
        algorithm="ERM", hparams=hparams, protocol=TrainingProtocol(), weights_key=""
    )
    task = Task(SHAPE, backbone.n_features, 7, SOURCES)
    algorithm = build_algorithm(config, backbone, task, "cpu").train()
    x, y = torch.randn(SOURCES, BATCH, *SHAPE), torch.randint(7, (SOURCES, BATCH))

    def seconds():
        start = time.perf_counter()
        algorithm.scheduled_update(x, y, 0)
        return time.perf_counter() - start

    return seconds


if __name__ == "__main__":
    keep_freed_memory()
    print(f"{processor_name()}, {torch.get_num_threads()} threads, fp32")
    for name in ("torchvision/resnet18", "torchvision/resnet50"):
        both = stepper(name), stepper(name, frozen_stages=3)
        whole, frozen = map(min, zip(*([x() for x in both] for _ in range(REPEATS)), strict=True))
        print(f"{name}: {whole:.2f} s whole, {frozen:.2f} s frozen, {whole / frozen:.2f}x")
