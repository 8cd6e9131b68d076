"""Which of a sweep's jobs its time buys: whole rounds, in their order."""

import time
from collections import defaultdict
from collections.abc import Sequence

from sweeps.jobs import Job
from sweeps.timing import Forecast


def by_round(jobs: Sequence[Job]) -> list[list[Job]]:
    rounds = defaultdict(list)
    for job in jobs:
        rounds[job.config.round].append(job)
    return list(rounds.values())


class Budget:
    """It buys by the forecast, and gives rounds back if runs turn out slower than that."""

    def __init__(self, seconds: float, forecast: Forecast, jobs: Sequence[Job]) -> None:
        self._seconds, self._forecast = seconds, forecast
        self._began = self._taken = self._foretold = 0.0
        self._spent = forecast.preparing  # before training
        self._rounds = by_round(jobs)
        self.bought = self.affordable(jobs)
        self._rounds = by_round(self.bought)

    def start(self) -> None:
        self._began = time.monotonic()

    def note(self, job: Job, seconds: float) -> None:
        """A run took so long."""
        if not self._taken:
            self._spent = time.monotonic() - seconds - self._began
        self._taken += seconds
        self._foretold += self._forecast.of_runs.get(job.folder.name, seconds)

    def affordable(self, waiting: Sequence[Job]) -> list[Job]:
        """Of the jobs that have not begun. A round that has begun is always finished."""
        slowness = self._taken / self._foretold if self._foretold else 1
        names = {job.folder.name for job in waiting}
        kept: list[Job] = []
        for jobs in self._rounds:
            has_begun = any(job.folder.name not in names for job in jobs)
            end = self._spent + slowness * self._forecast.training([*kept, *jobs])
            if end > self._seconds and not has_begun:
                break
            kept += jobs
        return [job for job in kept if job.folder.name in names]
