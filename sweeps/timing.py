"""Estimates of a sweep's run time, from timing one step of a network of the same size."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch

from benchmark.backbones.backbone import Backbone
from benchmark.config import RunConfig
from benchmark.data.split import VALIDATION_SHARE
from benchmark.devices import device_name, without_tf32
from benchmark.drivers import is_exclusive_mode
from benchmark.training.model import Featurizer
from sweeps.jobs import Job
from sweeps.launchers.local import worker_devices
from sweeps.planning import Sweep

_TRIAL_VALUES = 4 * 3 * 224**2  # in one batch on a CPU; a GPU needs eight times as many
# A step's overhead on one server core: drawing a batch, and running the loss and the optimiser.
_SECONDS_PER_STEP = 0.001
# A candidate is stored, scored and reported; scoring passes over its features' values.
_SECONDS_PER_CANDIDATE, _SECONDS_PER_VALUE = 0.04, 4e-8
_SECONDS_TO_START_AND_REPORT = 10
# A backward pass costs twice a forward one.
_TRAINING_COST = 3
_SCALING = 0.85  # Speed grows as this power of the number of threads.
# Building a frozen network and trying it takes seconds, so a command does it once for each.
_frozen_paces: dict[tuple[object, ...], float] = {}


@dataclass(frozen=True)
class SweepTimeEstimate:
    """The estimated seconds for each run of a sweep, and for the work around them."""

    of_runs: dict[str, float]  # one worker's seconds, by the run's name
    basis: str  # what the estimate rests on, worded to end a sentence
    at_once: int = 1
    preparing: float = 0.0
    per_prediction: float = 0.0

    def training(self, jobs: Sequence[Job]) -> float:
        """Return the seconds that these jobs take to train, `at_once` at a time."""
        run_seconds = [
            self.of_runs[job.folder.name] for job in jobs if job.folder.name in self.of_runs
        ]
        return (
            math.ceil(len(run_seconds) / self.at_once) * fmean(run_seconds) if run_seconds else 0.0
        )

    def seconds(self, jobs: Sequence[Job]) -> float:
        """Return the seconds that these jobs take, including preparation."""
        return self.preparing + self.training(jobs)


def estimate_sweep_time(
    sweep: Sweep, untrained: Sequence[Job], will_predict: bool = False
) -> SweepTimeEstimate | None:
    """Estimate the run time from `images_per_second`, a timed step, or the finished runs.

    Return None if the jobs' device can't be timed from here and no run has finished.
    """
    config, device = sweep.config, sweep.context.execution.device
    if rate := config.images_per_second:
        of_runs = _seconds_by_run(sweep, untrained, 1 / rate, 1 / rate / _TRAINING_COST)
        return SweepTimeEstimate(of_runs, f"at {rate:,g} images a second", config.workers or 1)
    # A trial would hold a GPU that takes one process, and keep the workers off it.
    if device == "cpu" or (config.launcher.name == "local" and not is_exclusive_mode()):
        with suppress(RuntimeError):  # If the device is full or faulty, the runs will say so.
            return _estimate_by_timing(sweep, untrained, will_predict)
    done = [job.folder for job in sweep.jobs if job.folder.status()[0] == "done"]
    if not done:
        return None
    usual = fmean(folder.read("status")["seconds"] for folder in done)
    return SweepTimeEstimate({job.folder.name: usual for job in untrained}, "of one device's time")


def _estimate_by_timing(sweep: Sweep, jobs: Sequence[Job], will_predict: bool) -> SweepTimeEstimate:
    """Estimate the run time by timing the network on the jobs' device."""
    protocol, execution = sweep.context.protocol, sweep.context.execution
    needs = sweep.feed.resource_needs()
    trial = (needs.backbone, needs.input_shape, protocol.precision, execution.device)
    training, evaluating = (
        _seconds_per_sample(*trial, execution.threads, trains) for trains in (True, False)
    )
    frozen = _seconds_per_embedding(sweep) if needs.n_to_encode or will_predict else 0.0
    torch.cuda.empty_cache()
    return SweepTimeEstimate(
        _seconds_by_run(sweep, jobs, training, evaluating, needs.backbone),
        f"on this machine ({device_name(execution.device)}), beside any download",
        len(worker_devices(sweep.config, execution)),
        frozen * needs.n_to_encode + _SECONDS_TO_START_AND_REPORT,
        frozen + evaluating,
    )


def _seconds_by_run(
    sweep: Sweep,
    jobs: Sequence[Job],
    training: float,
    evaluating: float,
    trained: Backbone | None = None,
) -> dict:
    """Return each run's estimated seconds, from the seconds to train on and evaluate a sample."""
    protocol, dataset = sweep.context.protocol, sweep.dataset
    cells = np.bincount(dataset.domain_ids * len(dataset.classes) + dataset.labels)
    # A source's training samples past the limit are not evaluated, and most domains are sources.
    skipped = np.maximum((1 - VALIDATION_SHARE) * cells - (protocol.max_cell_size or np.inf), 0)
    n_evaluated = len(dataset) - float(skipped.sum()) * (1 - 1 / len(dataset.domains))
    per_sample = evaluating + _SECONDS_PER_VALUE * (trained.n_features if trained else 0)
    evaluation_seconds = (per_sample * n_evaluated + _SECONDS_PER_CANDIDATE) * len(
        protocol.candidate_steps()
    )

    def seconds(run: RunConfig) -> float:
        batch = run.hparams.get("batch_size", 1) * len(run.sources(dataset.short_names))
        step = training * (batch or len(dataset)) + _SECONDS_PER_STEP
        return protocol.steps * step + evaluation_seconds

    return {job.folder.name: seconds(job.config) for job in jobs}


def _seconds_per_sample(
    backbone: Backbone,
    shape: Sequence[int],
    precision: str,
    device: str,
    threads: int,
    trains: bool = False,
) -> float:
    """Return the seconds for one sample's forward pass, and its backward pass if `trains`.

    A CPU is timed on one thread by process time, so other programs' load does not count.
    """
    values = _TRIAL_VALUES * (8 if device.startswith("cuda") else 1)
    batch = torch.randn(min(max(values // math.prod(shape), 1), 96), *shape, device=device)
    network = Featurizer(backbone.network, 0, precision == "bf16").eval()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    clock, speed = (
        (time.process_time, threads**_SCALING) if device == "cpu" else (time.perf_counter, 1)
    )
    seconds, previous_threads = list[float](), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.set_grad_enabled(trains), without_tf32(precision):
            while len(seconds) < 2 or (len(seconds) < 20 and sum(seconds) < 0.2):  # One warms up.
                start, total = clock(), network(batch).sum()
                if trains:
                    total.backward()
                total.item()  # Waits for a GPU.
                seconds.append(clock() - start)
    finally:
        torch.set_num_threads(previous_threads)
    return min(seconds) / len(batch) / speed


def _seconds_per_embedding(sweep: Sweep) -> float:
    """Return the seconds that the frozen backbone takes to embed a sample; 0 without one."""
    protocol, device = sweep.context.protocol, sweep.context.execution.device
    recipe = ((3, protocol.image_size, protocol.image_size), protocol.embedding_precision, device)
    key = (protocol.backbone, protocol.frozen, *recipe)
    if key not in _frozen_paces and (same_size_network := sweep.feed.dummy_frozen_network()):
        _frozen_paces[key] = _seconds_per_sample(
            same_size_network, *recipe, torch.get_num_threads()
        )
    return _frozen_paces.get(key, 0.0)
