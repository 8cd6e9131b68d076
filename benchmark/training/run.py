"""One run from start to finish, in its folder: train, store each candidate, checkpoint, resume.

A *checkpoint* here is the state from which a run resumes, and not a candidate. A step's *terms* are
the named scalars that it logs, such as its loss.
"""

import math
import platform
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

from algorithms import Terms
from benchmark.common.errors import DivergedError
from benchmark.config import TRAINING_VERSION, ExecutionSettings
from benchmark.devices import device_name
from benchmark.store.files import write_arrays
from benchmark.store.runs import Candidate, RunFolder
from benchmark.training.evaluation import concatenate_fields
from benchmark.training.learner import Learner
from benchmark.training.progress import TensorBoardLog, load_checkpoint, save_checkpoint

# Reading a loss makes the host wait for the GPU, so it is read this seldom.
_LOG_EVERY = 100
_SECONDS_BETWEEN_REPORTS = 1


def train_run(
    learner: Learner,
    folder: RunFolder,
    execution: ExecutionSettings,
    on_candidate: Callable[[Candidate], None] = lambda candidate: None,
    should_stop: Callable[[], bool] = lambda: False,
    on_progress: Callable[[float], None] = lambda share: None,
) -> bool:
    """Train a run whose folder is locked, and return whether it finished.

    If `should_stop` returns True, it saves a checkpoint and returns False. `on_progress` receives
    the share of the steps that is done: at the start, and then periodically.
    """
    start_time = last_saved = time.monotonic()
    progress: dict[str, Any] = {"step": 0, "seconds": 0.0, "candidates": [], "losses": []}
    if checkpoint := load_checkpoint(folder):
        learner.load_state_dict(checkpoint["trainer"])
        progress = checkpoint["progress"]
        start_time -= progress["seconds"]
        print(f"Resuming at step {progress['step']}.", file=sys.stderr)
    else:
        folder.discard_results()
    _write_config_and_environment(learner, folder, execution)
    if execution.compile:
        learner.compile()
    torch.backends.cudnn.benchmark = True

    candidate_steps = set(learner.candidate_steps)
    n_steps = learner.task.n_steps
    # These are the steps between points of the training curves. None logs only the terms.
    curve_every = learner.config.protocol.curve_every
    tensorboard_folder = folder.path / "tensorboard" if execution.tensorboard else None
    last_reported = -math.inf
    with closing(TensorBoardLog(tensorboard_folder, progress["losses"])) as board:
        for step in range(progress["step"], n_steps):
            if (now := time.monotonic()) - last_reported >= _SECONDS_BETWEEN_REPORTS:
                on_progress(step / n_steps)
                last_reported = now
            with _without_denormals():
                terms = learner.update(step)
            if step % (curve_every or _LOG_EVERY) == 0 or step in candidate_steps:
                point = _log_terms(step, terms) | (learner.curve_metrics() if curve_every else {})
                progress["losses"].append(point)
                board.add(point)
            if step in candidate_steps:
                # This swaps in the averaged weights, if the run averages them.
                with learner.as_candidate():
                    candidate, metrics = _store_candidate(learner, f"step{step}", folder, execution)
                on_candidate(candidate)
                progress["candidates"].append({"name": candidate.name, "step": step, **metrics})
            stopping = should_stop()
            now = time.monotonic()
            is_checkpoint_due = stopping or now - last_saved >= execution.checkpoint_seconds
            if is_checkpoint_due and step + 1 < n_steps:
                progress.update(step=step + 1, seconds=now - start_time)
                save_checkpoint(folder, {"trainer": learner.state_dict(), "progress": progress})
                last_saved = time.monotonic()
                if stopping:
                    return False
    folder.write("metrics", {name: progress[name] for name in ("candidates", "losses")})
    folder.mark_done(time.monotonic() - start_time)
    return True


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Flush denormal floats to zero inside the block.

    Adam's moments for dead units decay into denormals, which processors handle slowly.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _log_terms(step: int, terms: Terms) -> dict[str, float]:
    """Print a step's terms and return them as floats. Raise DivergedError unless all are finite."""
    values = {name: torch.as_tensor(term).item() for name, term in terms.items()}
    print(
        f"step {step}", *(f"{name} {value:.4g}" for name, value in values.items()), file=sys.stderr
    )
    for name, value in values.items():
        if not math.isfinite(value):
            raise DivergedError(f"{name} is {value} at step {step}")
    return {"step": step, **values}


def _store_candidate(
    learner: Learner, name: str, folder: RunFolder, execution: ExecutionSettings
) -> tuple[Candidate, dict[str, Any]]:
    """Evaluate the current model, write its files, and return it with its metrics."""
    names = learner.dataset.short_names
    unseen = (learner.config.target, learner.config.held_out)
    results = {
        name: learner.evaluator.evaluate(index, is_source=index in learner.sources)
        for index, name in enumerate(names)
        if index in learner.sources or name in unseen
    }
    sources = [results[names[index]] for index in learner.sources]
    target = results.get(learner.config.target)
    weight, bias = learner.head()
    candidate = Candidate(
        name,
        sources=concatenate_fields([each.snapshot for each in sources]),
        target=target.snapshot if target else None,
        head=weight[:, : learner.task.n_features],
    )
    folder.write_head(name, weight, bias)
    folder.write_predictions(
        name, "validation", concatenate_fields([each.predictions for each in sources])
    )
    for part in ("target", "held_out"):
        if result := results.get(getattr(learner.config, part)):
            folder.write_predictions(name, part, result.predictions)
    if execution.keep_snapshots:
        folder.write_candidate(candidate)
    if execution.keep_weights:
        write_arrays(folder.weights_path(name), learner.weights())
    metrics = {"domains": {domain: each.metrics for domain, each in results.items()}}
    if extra_columns := learner.extra_columns():
        metrics["facts"] = extra_columns  # further columns of the candidate table, as for a soup
    return candidate, metrics


@cache
def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("shiftbed", "torch", "torchvision", "timm", "numpy", "numba", "pillow"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            versions[package] = "not installed"
    return versions


def _write_config_and_environment(
    learner: Learner, folder: RunFolder, execution: ExecutionSettings
) -> None:
    """Write the run's config.json and environment.json."""
    dataset = learner.dataset
    device = learner.inputs.device
    config = {
        **learner.config.to_dict(),
        "training_version": TRAINING_VERSION,
        "dataset": dataset.identity,
        "task": asdict(learner.task),
        "learner": learner.kind,
        # "unit" holds the mean and the deviation that standardised a numeric label.
        **({"unit": learner.label_scale[:2]} if learner.label_scale else {}),
        "ranges": dataset.ranges_of(learner.sources),  # black and white, in images over 8 bits
        **learner.inputs.config_entries,  # the preprocessing, which an export needs
    }
    environment = {
        "versions": _library_versions(),
        "device": device,
        "hardware": device_name(device),
        "threads": execution.threads,
        "weights_id": learner.weights_id,  # It identifies the backbone's initial weights.
    }
    folder.write("config", config)
    folder.write("environment", environment)
