"""How long a sweep will take here, from a moment's trial of a network of its size."""

import time
from collections.abc import Sequence

import torch
from torch import nn

from benchmark.common.machine import usable_cores
from benchmark.config import Protocol, RunConfig
from benchmark.devices import without_tf32
from benchmark.inputs import samples_of
from benchmark.training.model import Featurizer
from sweeps.planning import Sweep

_TRIAL_VALUES = 2**20  # in one batch: about seven images
# Outside the network: drawing batches and the optimiser; then storing and scoring.
_SECONDS_PER_STEP, _SECONDS_PER_RUN = 0.001, 0.3
# A backward pass costs twice a forward one.
_TRAINING_COST = 3
# Building a frozen network and trying it takes seconds, so a command does it once for each.
_frozen_paces: dict[tuple[object, ...], float] = {}


def seconds_per_sample(network: nn.Module, shape: Sequence[int], device: str) -> float:
    """Of a forward pass, on all the cores that torch uses."""
    values = _TRIAL_VALUES * (8 if device.startswith("cuda") else 1)  # Fewer leave a GPU idle.
    count = min(max(values // torch.Size(shape).numel(), 1), 96)
    batch, network, seconds = (
        torch.zeros(count, *shape, device=device),
        network.to(device).eval(),
        [],
    )
    with torch.no_grad():
        for _ in range(3):
            start = time.perf_counter()
            network(batch).cpu()
            seconds.append(time.perf_counter() - start)
    return min(seconds) / count


def seconds_per_run(pace: float, steps: int, batch: int, n_evaluated: int, at_once: int) -> float:
    """`pace` is the seconds per sample, and `at_once` how many runs share the machine."""
    overhead = _SECONDS_PER_RUN + _SECONDS_PER_STEP * steps
    return pace * (_TRAINING_COST * steps * batch + n_evaluated) + overhead / at_once


def _frozen_pace(protocol: Protocol, device: str) -> float:
    size, is_bf16 = protocol.image_size, protocol.embedding_precision == "bf16"
    key = (protocol.backbone, protocol.frozen, size, is_bf16, device)
    if key not in _frozen_paces and (twin := samples_of(protocol).frozen_twin()):
        network = Featurizer(twin.network, 0, is_bf16)
        _frozen_paces[key] = seconds_per_sample(network, (3, size, size), device)
    return _frozen_paces.get(key, 0.0)


def expected_seconds(sweep: Sweep, n_predicted: int = 0) -> tuple[float, float]:
    """For what is left of the sweep, and for predicting so many new images with its model."""
    protocol, dataset, config = sweep.context.protocol, sweep.dataset, sweep.config
    device = sweep.context.execution.device
    demands = samples_of(protocol).demands(dataset, sweep.context.request.cache_dir)
    network = Featurizer(demands.trained.network, 0, protocol.precision == "bf16")
    with without_tf32(protocol.precision):
        trained = seconds_per_sample(network, demands.input_shape, device)
        frozen = _frozen_pace(protocol, device) if demands.n_to_encode or n_predicted else 0.0
    n_evaluated = len(dataset) * len(protocol.candidate_steps())

    def batch(run: RunConfig) -> int:
        return run.hparams.get("batch_size", 1) * len(run.sources(dataset.short_names)) or len(
            dataset
        )

    at_once = usable_cores() if device == "cpu" else 1
    training = sum(
        seconds_per_run(trained, protocol.steps, batch(job.config), n_evaluated, at_once)
        for job in sweep.jobs
        if not job.is_trained(sweep.context.scoring_key)
    )
    if device == "cuda":
        training /= min(torch.cuda.device_count(), config.workers or len(sweep.jobs))
    return training + frozen * demands.n_to_encode, (frozen + trained) * n_predicted


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"about {seconds / length:,.0f} {unit}"
    return "a minute or so"
