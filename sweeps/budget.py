"""Choose the jobs that fit in a time budget: complete rounds, in their planned order."""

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
    """A time limit, which selects rounds by estimated time and drops some if runs are slow."""

    def __init__(self, seconds: float, estimate: SweepTimeEstimate, jobs: Sequence[Job]) -> None:
        self._seconds = seconds
        self._estimate = estimate
        self._start_time = 0.0
        # This covers starting and caching. The first finished run replaces it by a measured time.
        self._seconds_before_training = estimate.preparation_seconds
        # These are the actual and the estimated total time of the runs that have finished.
        self._actual_seconds = 0.0
        self._estimated_seconds = 0.0
        self._rounds = group_by_round(jobs)
        self.selected_jobs = self.jobs_that_fit(jobs)
        self._rounds = group_by_round(self.selected_jobs)

    def start(self) -> None:
        """Start the clock."""
        self._start_time = time.monotonic()

    def record_run(self, job: Job, seconds: float) -> None:
        """Record how long a finished run took, to correct the estimate for the others."""
        if not self._actual_seconds:
            self._seconds_before_training = time.monotonic() - seconds - self._start_time
        self._actual_seconds += seconds
        self._estimated_seconds += self._estimate.seconds_by_run.get(job.folder.name, seconds)

    def jobs_that_fit(self, waiting: Sequence[Job]) -> list[Job]:
        """Return the waiting jobs that fit in the budget. A started round is always finished."""
        slowdown = self._actual_seconds / self._estimated_seconds if self._estimated_seconds else 1
        waiting_names = {job.folder.name for job in waiting}
        kept: list[Job] = []
        for round_jobs in self._rounds:
            has_begun = any(job.folder.name not in waiting_names for job in round_jobs)
            training_seconds = slowdown * self._estimate.training_seconds([*kept, *round_jobs])
            if self._seconds_before_training + training_seconds > self._seconds and not has_begun:
                break
            kept += round_jobs
        return [job for job in kept if job.folder.name in waiting_names]
