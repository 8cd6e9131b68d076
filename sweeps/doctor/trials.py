"""Short training runs that check a GPU, with synthetic images and random weights."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from algorithms import ALGORITHMS, AlgorithmError
from benchmark.common.errors import UserError, describe_error
from benchmark.config import RunConfig, TrainingProtocol
from benchmark.data.cards import all_cards
from benchmark.data.dataset import from_pixels
from benchmark.devices import without_tf32
from benchmark.inputs.feeds import build_feed
from benchmark.training.network import NetworkLearner
from sweeps.composing import compose_config
from sweeps.doctor.checks import CheckResult
from sweeps.grid import expand_trials
from sweeps.precision import resolve_precision

_STEPS = 4
# How far the device's logits may lie from the CPU's, as a share of how far training moved them.
_TOLERANCE = 0.05
# Each algorithm is checked with the first of _PROTOCOLS that it supports.
_SMALL_CNN_PROTOCOL = TrainingProtocol(
    "cnn", "random", image_size=32, augment=False, steps=_STEPS, precision="fp32"
)
_PROTOCOLS = (_SMALL_CNN_PROTOCOL, replace(_SMALL_CNN_PROTOCOL, backbone="torchvision/resnet18"))
_PAPER_DATASETS = ("PACS", "OfficeHome", "VLCS")
_DOMAINS = ("A", "B", "C", "D")
_WARM_UP_SECONDS, _TIMED_SECONDS = 1, 4


class CpuRandomMode(TorchDispatchMode):
    """Draws every random number from the CPU's generator, so that two devices get the same."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        tensors = filter(torch.is_tensor, tree_leaves(args))
        original_device = kwargs.get("device") or next((each.device for each in tensors), "cpu")
        if "device" in kwargs:
            kwargs = {**kwargs, "device": torch.device("cpu")}
        drawn = op(*tree_map_only(torch.Tensor, torch.Tensor.cpu, args), **kwargs)
        if op._schema.is_mutable:
            return kwargs.get("out", args[0]).copy_(drawn)
        return tree_map_only(torch.Tensor, lambda each: each.to(original_device), drawn)


def _build_learner(
    algorithm: str,
    hparams: dict[str, Any],
    protocol: TrainingProtocol,
    device: str,
    per_domain: int,
) -> NetworkLearner:
    """Return a learner on noise images, in which the brightest channel gives the class."""
    shape = (per_domain, protocol.image_size, protocol.image_size, 3)
    random = np.random.default_rng(0)
    labels = np.arange(per_domain) % 3
    parts = []
    for _ in _DOMAINS:
        pixels = random.integers(128, size=shape, dtype=np.uint8)
        pixels[np.arange(per_domain), ..., labels] += 127
        parts.append((pixels, labels))
    dataset = from_pixels("noise", _DOMAINS, _DOMAINS, ("red", "green", "blue"), parts)
    config = RunConfig(
        algorithm=algorithm, hparams=hparams, target="A", protocol=protocol, weights_key="random"
    )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache_dir:
        return NetworkLearner(
            config, dataset, build_feed(protocol, dataset, Path(cache_dir)).load(device)
        )


def _logits_before_and_after(
    name: str, protocol: TrainingProtocol, device: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits before and after a few steps, half of them past any schedule switch."""
    specs = ALGORITHMS[name].Hyperparameters.specs()
    # A hyperparameter in steps says when training changes, as when a penalty is turned on.
    switch_steps = {
        key: _STEPS // 2 for key, spec in specs.items() if spec.unit == "steps" and spec.default
    }
    with CpuRandomMode(), without_tf32():
        learner = _build_learner(name, {**switch_steps, "batch_size": 8}, protocol, device, 20)
        # The first argument is a domain's index.
        before = learner.evaluator.evaluate(0, is_source=True).predictions.logits
        for step in range(_STEPS):
            learner.update(step)
        return before, learner.evaluator.evaluate(0, is_source=True).predictions.logits


def _difference_from_cpu(
    name: str, device: str, protocols: Sequence[TrainingProtocol] = _PROTOCOLS
) -> float:
    """Return the distance from the CPU's logits, relative to how far training moved them."""
    try:
        before, on_cpu = _logits_before_and_after(name, protocols[0], "cpu")
    except (AlgorithmError, UserError):
        if len(protocols) == 1:
            raise
        return _difference_from_cpu(name, device, protocols[1:])
    _, on_device = _logits_before_and_after(name, protocols[0], device)
    moved = max(np.linalg.norm(on_cpu - before), 1e-3 * np.linalg.norm(on_cpu))
    return float(np.linalg.norm(on_device - on_cpu) / moved)


def check_agreement(device: str) -> Iterator[CheckResult]:
    """Check that each algorithm trains on the device as it does on the CPU."""
    differences = {}
    for name in ALGORITHMS:
        try:
            if (difference := _difference_from_cpu(name, device)) <= _TOLERANCE:
                differences[name] = difference
                continue
            detail = (
                f"Its outputs differ from the CPU's by {difference:.0%} of the change that "
                f"{_STEPS} steps make."
            )
        except Exception as error:  # One algorithm must not hide the others.
            detail = describe_error(error)
        remedy = f"Try another build of torch. Until then, run {name} with device=cpu."
        yield CheckResult(f"algorithm {name}", "failed", detail, remedy)
    if differences:
        detail = (
            f"{len(differences)} of {len(ALGORITHMS)} follow the CPU for {_STEPS} steps in fp32, "
            f"to {max(differences.values()):.2%} of the change"
        )
        yield CheckResult("algorithms", "ok", detail, figures=differences)


def _calls_per_second(work: Callable[[int], Any], device: str) -> float:
    """Return how often `work` runs in a second.

    The first call selects kernels and the first round warms up, so neither is timed.
    """
    calls = 0
    work(calls)
    for seconds in (_WARM_UP_SECONDS, _TIMED_SECONDS):
        torch.zeros(1, device=device).item()  # Waits for what is queued.
        start, calls_before = time.perf_counter(), calls
        while calls == calls_before or time.perf_counter() - start < seconds:
            calls += 1
            work(calls)
    torch.zeros(1, device=device).item()
    return (calls - calls_before) / (time.perf_counter() - start)


def check_speed(device: str, *overrides: str) -> Iterator[CheckResult]:
    """Measure training and evaluation speed, and estimate the time for the paper's tables."""
    config = compose_config(["preset=paper", "weights=random", *overrides])
    # `part` picks out the config's settings that are fields of the given class.
    protocol = replace(config.part(TrainingProtocol), precision=resolve_precision(config, device))
    trials = expand_trials(config)
    per_domain = 5 * protocol.eval_batch_size
    batch_size = trials[0].hparams["batch_size"]
    torch.backends.cudnn.benchmark = True
    with without_tf32(protocol.precision):
        learner = _build_learner("ERM", {"batch_size": batch_size}, protocol, device, per_domain)
        train_rate = batch_size * len(learner.sources) * _calls_per_second(learner.update, device)
        eval_rate = per_domain * _calls_per_second(
            lambda _: learner.evaluator.evaluate(0, False), device
        )
    runs, seconds = 0, 0.0
    for domains in (all_cards()[name].domains for name in _PAPER_DATASETS):
        n_trained = protocol.steps * batch_size * (len(domains) - 1)
        # A card gives a domain's number of images as a total, or as a count for each class.
        size = sum(each.total or sum(each.counts) for each in domains)
        n_evaluated = size * len(protocol.candidate_steps())
        runs += len(trials) * len(domains)
        seconds += len(trials) * len(domains) * (n_trained / train_rate + n_evaluated / eval_rate)
    detail = (
        f"{protocol.backbone} in {protocol.precision} trains on {train_rate:,.0f} images a second, "
        f"and evaluates {eval_rate:,.0f}. The paper's three tables, {runs:,} runs, take "
        f"{seconds / 3600:,.0f} hours on one such device, not counting scoring."
    )
    figures = {
        "precision": protocol.precision,
        "images_per_second": train_rate,
        "evaluated_per_second": eval_rate,
        "paper_hours": seconds / 3600,
    }
    yield CheckResult("speed", "ok", detail, figures=figures)
