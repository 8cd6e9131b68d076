"""How long a sweep will take on this machine, roughly."""

from benchmark.common.machine import usable_cores
from benchmark.inputs import kind_of
from benchmark.training.pace import seconds_per_run, seconds_per_sample
from sweeps.planning import Sweep


def expected_seconds(sweep: Sweep, n_predicted: int = 0) -> tuple[float, float]:
    """For what is left of the sweep, and for predicting so many new images with its model."""
    protocol, dataset, device = (
        sweep.setting.protocol,
        sweep.dataset,
        sweep.setting.execution.device,
    )
    kind, size = kind_of(protocol), protocol.image_size
    demands = kind.demands(dataset, sweep.setting.request.cache_dir)
    trained, frozen = seconds_per_sample(demands.trained.network, demands.input_shape, device), 0.0
    if (demands.n_to_encode or n_predicted) and (twin := kind.frozen_twin()):
        frozen = seconds_per_sample(twin.network, (3, size, size), device)
    n_evaluated = len(dataset) * len(protocol.candidate_steps())
    training = sum(
        seconds_per_run(
            trained,
            protocol.steps,
            job.config.hparams["batch_size"] * len(dataset.domains) or len(dataset),
            n_evaluated,
            usable_cores() if device == "cpu" else 1,
        )
        for job in sweep.jobs
        if job.folder.status()[0] != "done"
    )
    return training + frozen * demands.n_to_encode, (frozen + trained) * n_predicted


def in_words(seconds: float) -> str:
    if seconds < 90:
        return "a minute or so"
    return (
        f"about {seconds / 60:.0f} minutes"
        if seconds < 5400
        else f"about {seconds / 3600:.0f} hours"
    )
