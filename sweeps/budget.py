"""Choosing the jobs that fit in a time budget: complete rounds, in their planned order."""

import time
from collections import defaultdict
from collections.abc import Sequence

from sweeps.jobs import Job
from sweeps.timing import SweepTimeEstimate


def group_by_round(jobs: Sequence[Job]) -> list[list[Job]]:
    """Group jobs by round, which is one setting and seed on every target."""
    rounds = defaultdict(list)
    for job in jobs:
        rounds[job.config.round].append(job)
    return list(rounds.values())


class Budget:
    """Selects rounds by their estimated time, and drops some if runs turn out to be slower."""

    def __init__(self, seconds: float, forecast: SweepTimeEstimate, jobs: Sequence[Job]) -> None:
        self._seconds, self._forecast = seconds, forecast
        self._began = self._taken = self._estimated = 0.0
        self._spent = forecast.preparing  # the seconds spent before training begins
        self._rounds = group_by_round(jobs)
        self.bought = self.jobs_that_fit(jobs)
        self._rounds = group_by_round(self.bought)

    def start(self) -> None:
        self._began = time.monotonic()

    def note(self, job: Job, seconds: float) -> None:
        """Record how long a finished run took, to correct the estimate for the others."""
        if not self._taken:
            self._spent = time.monotonic() - seconds - self._began
        self._taken += seconds
        self._estimated += self._forecast.of_runs.get(job.folder.name, seconds)

    def jobs_that_fit(self, waiting: Sequence[Job]) -> list[Job]:
        """Return the waiting jobs that fit in the budget. A started round is always finished."""
        slowness = self._taken / self._estimated if self._estimated else 1
        names = {job.folder.name for job in waiting}
        kept: list[Job] = []
        for jobs in self._rounds:
            has_begun = any(job.folder.name not in names for job in jobs)
            end = self._spent + slowness * self._forecast.training([*kept, *jobs])
            if end > self._seconds and not has_begun:
                break
            kept += jobs
        return [job for job in kept if job.folder.name in names]
