"""The jobs still to do, and whether it is any use to go on with them."""

from benchmark.common.errors import UserError
from sweeps.jobs import Job, JobResult

_ENOUGH_FAILURES = 3
# A random search never repeats a value, so this many settings stand for all.
_ENOUGH_SETTINGS = 10


class Backlog:
    """Until a run has succeeded, each failure is followed by the job that is least like it."""

    def __init__(self, jobs: list[Job], any_done: bool) -> None:
        self.jobs, self._any_done = list(jobs), any_done
        self._failures: list[tuple[Job, str]] = []

    def _likeness(self, job: Job) -> list[bool]:
        """Whether a failed run had its algorithm, its target, and each of its hyperparameters."""
        failed, run = [each.config for each, _ in self._failures], job.config
        values = [item for each in failed for item in each.hparams.items()]
        return [
            run.algorithm in {each.algorithm for each in failed},
            run.target in {each.target for each in failed},
            len(failed) >= _ENOUGH_SETTINGS or all(item in values for item in run.hparams.items()),
        ]

    def take(self) -> Job:
        is_in_doubt = self._failures and not self._any_done
        job = min(self.jobs, key=self._likeness) if is_in_doubt else self.jobs[0]
        self.jobs.remove(job)
        return job

    def note(self, job: Job, result: JobResult) -> None:
        """Raises when every run would fail like this one."""
        self._any_done |= result.state == "done"
        if result.state == "busy":
            self.jobs.append(job)
        if result.state != "failed" or result.blame == "run":
            return
        self._failures.append((job, result.reason))
        is_alike = len({reason for _, reason in self._failures}) == 1
        is_proven = is_alike and len(self._failures) >= _ENOUGH_FAILURES and not self._any_done
        is_hopeless = is_proven and all(all(self._likeness(each)) for each in self.jobs)
        if self.jobs and (is_hopeless or result.blame == "sweep"):
            raise UserError(
                f"The sweep has stopped, since every run would fail: {result.reason.rstrip('.')}. "
                "Mend that, and the same command goes on from here."
            )
