"""Jobs on this machine, in worker processes that outlive their jobs and are replaced if killed."""

import multiprocessing
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from multiprocessing.connection import wait

import torch

from benchmark.common.console import progress_bar
from benchmark.common.machine import usable_cores
from benchmark.store.runs import RunIsBusyError
from sweeps.jobs import Job, Outcome, Setting, record_failure
from sweeps.launchers.worker import serve

_BUSY_PAUSE = 0.2
_SECONDS_TO_LEAVE = 5


def worker_devices(device: str, threads: int, jobs_per_gpu: int, workers: int | None) -> list[str]:
    """One entry for each worker. torch counts only the GPUs in CUDA_VISIBLE_DEVICES."""
    if device == "cpu":
        return ["cpu"] * (workers or max(1, usable_cores() // threads))
    gpus = [f"cuda:{i}" for i in range(torch.cuda.device_count())] if device == "cuda" else [device]
    return list(islice(cycle(gpus), workers or jobs_per_gpu * len(gpus)))


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A child inherits the mask, so an early Ctrl-C can't make it print a traceback."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


class _Worker:
    def __init__(self, setting: Setting, device: str) -> None:
        self.device = device
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(
            target=serve, args=(theirs, device, setting.execution.threads)
        )
        with _interrupts_held():
            self.process.start()
        theirs.close()
        self._send(setting)

    def _send(self, message: Setting | Job) -> None:
        with suppress(ConnectionError):  # If it has died, `outcome` will tell.
            self.connection.send(message)

    def begin(self, job: Job) -> None:
        self.job = job
        self._send(job)

    def outcome(self) -> Outcome:
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
        code = self.process.exitcode or 0
        reason = f"its process exited with code {code}"
        if code < 0:
            reason = f"killed by {signal.Signals(-code).name}"
        if code == -signal.SIGKILL:
            reason += " (if memory ran out, try fewer workers)"
        with suppress(RunIsBusyError, OSError), self.job.folder.claimed():
            record_failure(self.job.folder, reason)
        return Outcome("failed", reason)

    def end(self, patience: float = 0) -> None:
        """An idle worker leaves by itself once its pipe closes, and cleans up after libraries."""
        self.connection.close()
        self.process.join(patience)
        self.process.kill()
        self.process.join()


def run_locally(jobs: list[Job], setting: Setting, devices: list[str], done_before: int) -> int:
    """Returns how many jobs failed. A job that another sweep holds is tried again later."""
    waiting, failures = deque(jobs), 0
    workers: list[_Worker] = []
    try:
        for device in devices[: len(jobs)]:
            workers.append(_Worker(setting, device))
            workers[-1].begin(waiting.popleft())
        with progress_bar(done_before + len(jobs), "Training", "run", done_before) as progress:
            while workers:
                ready = wait([worker.connection for worker in workers], timeout=1)
                progress.update(0)
                for worker in [each for each in workers if each.connection in ready]:
                    outcome, folder = worker.outcome(), worker.job.folder
                    if outcome.state == "busy":
                        waiting.append(worker.job)
                        time.sleep(_BUSY_PAUSE)
                    else:
                        progress.update()
                    if outcome.state == "failed":
                        failures += 1
                        message = (
                            f"{folder.name} failed: {outcome.reason}\n  Log: {folder.log_path}"
                        )
                        progress.write(message, file=sys.stderr)
                    # A failure can leave a process unsound, as a CUDA error does.
                    is_unsound = outcome.state == "failed" and worker.device != "cpu"
                    if not waiting or is_unsound or not worker.process.is_alive():
                        worker.end(_SECONDS_TO_LEAVE)
                        workers.remove(worker)
                        if not waiting:
                            continue
                        workers.append(worker := _Worker(setting, worker.device))
                    worker.begin(waiting.popleft())
    finally:
        for worker in workers:
            worker.end()
    return failures
