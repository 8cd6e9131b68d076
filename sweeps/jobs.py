"""One job, wherever it runs: claim the run, train or resume it, score it, and record a failure.

To *claim* a run is to lock its folder, and to *score* a candidate is to measure its V and I.
"""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import torch

from benchmark.common.errors import DivergedError, UserError, describe_error
from benchmark.common.machine import keep_freed_memory
from benchmark.config import ExecutionSettings, RunConfig, TrainingProtocol
from benchmark.data.dataset import Dataset
from benchmark.data.opening import DataRequest, open_dataset
from benchmark.devices import device_name, find_device, has_bf16, without_tf32
from benchmark.inputs.feed import LoadedInputs
from benchmark.inputs.feeds import build_feed
from benchmark.store.runs import Candidate, RunFolder, RunIsBusyError
from benchmark.training.learners import build_learner
from benchmark.training.run import train_run
from selection.plugins import load_plugin
from selection.predictions.reading import store_adapted
from selection.scoring import ScoringSettings, score_candidate, unscored_candidates


@dataclass(frozen=True)
class Job:
    """One run's config and folder."""

    config: RunConfig
    folder: RunFolder

    def is_finished(self, scoring_key: str) -> bool:
        """Return whether the run is trained, and all its candidates are scored."""
        return self.folder.status()[0] == "done" and not unscored_candidates(
            self.folder, scoring_key
        )

    def is_trained(self, scoring_key: str) -> bool:
        """Return whether the run needs no more training.

        A run whose scores are missing, with no snapshot to compute them from, must be trained
        again.
        """
        folder = self.folder
        return folder.status()[0] == "done" and all(
            map(folder.has_snapshot, unscored_candidates(folder, scoring_key))
        )


@dataclass(frozen=True)
class JobContext:
    """The settings that all jobs of a sweep share."""

    request: DataRequest  # what a process needs to open the data set
    fingerprint: str  # the data set's hash when the sweep was planned
    protocol: TrainingProtocol
    execution: ExecutionSettings  # those that don't enter a run's name, such as the device
    scoring: ScoringSettings
    scoring_key: str  # the hash of `scoring`, under which scores are stored
    is_precision_automatic: bool = False  # whether shiftbed, not the user, chose bf16 or fp32
    plugins: Sequence[str] = ()  # the user's files or modules to import


@dataclass(frozen=True)
class JobResult:
    """How a job ended. A "busy" run is locked by another process; a "stopped" one can resume."""

    state: Literal["done", "failed", "busy", "stopped"]
    reason: str = ""
    # What the failure is known to come from: what all runs share, or this run's own settings.
    blame: Literal["sweep", "run", ""] = ""


class _SetupError(UserError):
    """The data or the device is unavailable, so every run would fail."""


_BLAME: dict[type, Literal["sweep", "run"]] = {_SetupError: "sweep", DivergedError: "run"}


class JobRunner:
    """A runner of jobs in this process, which opens the data once for all of them."""

    def __init__(
        self,
        context: JobContext,
        device: str,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> None:
        self.context = context
        self.device = device
        self._on_progress = on_progress
        keep_freed_memory()  # Large blocks are then reused, not unmapped at every step.
        for plugin in context.plugins:  # A plugin may register the distance used for scoring.
            load_plugin(plugin)

    @cached_property
    def _data(self) -> tuple[Dataset, LoadedInputs]:
        context = self.context
        try:
            dataset = open_dataset(context.request)
            if dataset.fingerprint != context.fingerprint:
                raise UserError("The data has changed since the sweep began. Start it again.")
            if find_device(self.device).startswith("cuda:"):
                torch.cuda.set_device(self.device)
            self._check_precision()
            feed = build_feed(context.protocol, dataset, context.request.cache_dir)
            return dataset, feed.load(self.device)
        except Exception as error:
            raise _SetupError(describe_error(error)) from error

    def _check_precision(self) -> None:
        """Raise UserError if bf16 was chosen automatically and this device only emulates it."""
        is_assumed = (
            self.context.is_precision_automatic and self.context.protocol.precision == "bf16"
        )
        if is_assumed and not has_bf16(self.device):
            raise UserError(
                f"bf16 was chosen for this sweep, and this job's {device_name(self.device)} can "
                "only emulate it, slowly. Set precision=fp32, or ask for a newer card."
            )

    def run_job(self, job: Job, should_stop: Callable[[], bool] = lambda: False) -> JobResult:
        """Claim and run a job, with its output in the run's log. Return a failure as a result."""
        try:
            with job.folder.claim(), _redirect_output(job.folder.log_path):
                try:
                    is_finished = self._train_and_score(job, should_stop)
                    return JobResult("done" if is_finished else "stopped")
                except Exception as error:
                    with suppress(OSError):
                        traceback.print_exc()
                    record_failure(job.folder, describe_error(error))
                    return JobResult("failed", describe_error(error), _BLAME.get(type(error), ""))
        except RunIsBusyError:
            return JobResult("busy")
        except OSError as error:
            return JobResult("failed", describe_error(error))

    def _train_and_score(self, job: Job, should_stop: Callable[[], bool]) -> bool:
        """Train the run if needed and score its candidates. Return False if it was stopped."""
        folder, context = job.folder, self.context

        def score(candidate: Candidate) -> None:
            scores = score_candidate(candidate, context.scoring, context.execution.threads)
            folder.write_scores(context.scoring_key, candidate.name, scores)

        def score_and_adapt(candidate: Candidate) -> None:
            score(candidate)
            store_adapted(folder, candidate)  # the logits after adapting to the target's inputs

        if not job.is_trained(context.scoring_key):
            # The data is opened first, so that missing data does not reset the run.
            dataset, inputs = self._data
            folder.begin()  # This clears the status of any earlier attempt.
            torch.set_num_threads(context.execution.threads)
            with without_tf32(context.protocol.precision):
                learner = build_learner(job.config, dataset, inputs, folder)
                is_finished = train_run(
                    learner,
                    folder,
                    context.execution,
                    on_candidate=score_and_adapt,
                    should_stop=should_stop,
                    on_progress=self._on_progress,
                )
                if not is_finished:
                    return False
        for name in unscored_candidates(folder, context.scoring_key):
            score(folder.read_candidate(name))
        return True


def record_failure(folder: RunFolder, reason: str) -> None:
    """Mark a run as failed, unless its training is done and only its scoring failed."""
    with suppress(OSError):  # The disk may be full.
        if folder.status()[0] != "done":
            folder.mark_failed(reason)


@contextmanager
def _redirect_output(log: Path) -> Iterator[None]:
    """Send standard output and standard error to the log.

    File descriptors are redirected, to catch what native code prints when it crashes.
    """
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with log.open("ab") as file:
            for descriptor in saved:
                os.dup2(file.fileno(), descriptor)
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
