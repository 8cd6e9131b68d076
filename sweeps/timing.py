"""How long a sweep will take on this machine, roughly."""

import torch

from benchmark.common.machine import usable_cores
from benchmark.config import Protocol, RunConfig
from benchmark.devices import without_tf32
from benchmark.inputs import kind_of
from benchmark.training.model import Featurizer
from benchmark.training.pace import seconds_per_run, seconds_per_sample
from sweeps.planning import Sweep

# Building a frozen network and trying it takes seconds, so a command does it once for each.
_frozen_paces: dict[tuple[object, ...], float] = {}


def _frozen_pace(protocol: Protocol, device: str) -> float:
    size, is_bf16 = protocol.image_size, protocol.embedding_precision == "bf16"
    key = (protocol.backbone, protocol.frozen, size, is_bf16, device)
    if key not in _frozen_paces and (twin := kind_of(protocol).frozen_twin()):
        network = Featurizer(twin.network, 0, is_bf16)
        _frozen_paces[key] = seconds_per_sample(network, (3, size, size), device)
    return _frozen_paces.get(key, 0.0)


def expected_seconds(sweep: Sweep, n_predicted: int = 0) -> tuple[float, float]:
    """For what is left of the sweep, and for predicting so many new images with its model."""
    protocol, dataset, config = sweep.setting.protocol, sweep.dataset, sweep.config
    device = sweep.setting.execution.device
    demands = kind_of(protocol).demands(dataset, sweep.setting.request.cache_dir)
    network = Featurizer(demands.trained.network, 0, protocol.precision == "bf16")
    with without_tf32(protocol.precision):
        trained = seconds_per_sample(network, demands.input_shape, device)
        frozen = _frozen_pace(protocol, device) if demands.n_to_encode or n_predicted else 0.0
    n_evaluated = len(dataset) * len(protocol.candidate_steps())

    def batch(run: RunConfig) -> int:
        sources = [
            x for x in dataset.short_names if protocol.trains_on(x, (run.target, run.held_out))
        ]
        return run.hparams["batch_size"] * len(sources) or len(dataset)

    at_once = usable_cores() if device == "cpu" else 1
    training = sum(
        seconds_per_run(trained, protocol.steps, batch(job.config), n_evaluated, at_once)
        for job in sweep.jobs
        if not job.is_trained(sweep.setting.scoring_key)
    )
    if device == "cuda":
        training /= min(torch.cuda.device_count(), config.workers or len(sweep.jobs))
    return training + frozen * demands.n_to_encode, (frozen + trained) * n_predicted


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"about {seconds / length:,.0f} {unit}"
    return "a minute or so"
