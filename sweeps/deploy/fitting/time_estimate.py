"""Estimating how long a table's deploy will take, from the fits that have finished.

The blend's fitter reports each fit here, and the command shows the result as a progress bar.

A *member* is one estimator of the blend. It is fitted once for each fold, with some rows left out
(its *trials*), and finally to all the rows. A fit's *effort* is the number of rows that it reads,
over all its passes or trees.
"""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from benchmark.common.console import format_duration, progress_bar, say

# Converting the members, calibrating, making the card and exiting take about this long.
SECONDS_TO_FINISH = 4
_REFRESH_SECONDS = 0.2
# The total time is printed again when its estimate changes by this factor.
_REPRINT_FACTOR = 1.5
# Once this share of a fit is done, its own pace predicts the rest.
_MIN_PROGRESS_FOR_PACE = 0.05
# An overdue fit is assumed to need this share of its elapsed time again.
_OVERDUE_SHARE = 0.25
# This is a member and the index of a fold, or None for the member's final fit to all sites.
FitJob = tuple[Hashable, int | None]


@dataclass
class _RunningFit:
    start_time: float
    first_report_time: float = math.nan  # when the fit first reported its progress
    progress: float = 0  # the share of the fit that is done

    def seconds_left(self, expected_seconds: float, now: float) -> float:
        if self.progress >= _MIN_PROGRESS_FOR_PACE:
            return (now - self.first_report_time) * (1 - self.progress) / self.progress
        elapsed = now - self.start_time
        return max(expected_seconds - elapsed, _OVERDUE_SHARE * elapsed)


@dataclass
class TimeEstimate:
    """Estimates a fit's time as its effort, times its member's seconds per effort so far."""

    threads: int  # how many fits run at once
    deadline: float = math.inf  # the time on `clock` by which the command must end
    clock: Callable[[], float] = time.monotonic
    _remaining_efforts: dict[FitJob, float] = field(default_factory=dict)
    _running: dict[FitJob, _RunningFit] = field(default_factory=dict)
    # These are the seconds and the effort of each finished fit, by member.
    _finished: dict[Hashable, list[tuple[float, float]]] = field(default_factory=dict)

    def set_remaining_fits(self, efforts: Mapping[FitJob, float]) -> None:
        """Set the efforts of all the fits that are still to come."""
        self._remaining_efforts = dict(efforts)

    def skip(self, job: FitJob) -> None:
        del self._remaining_efforts[job]

    @contextmanager
    def time_fit(self, job: FitJob, effort: float) -> Iterator[Callable[[float], None]]:
        """Time a fit, and yield a function that it may call with the share that is done."""
        member, _ = job
        fit = _RunningFit(self.clock())

        def on_progress(progress: float) -> None:
            if math.isnan(fit.first_report_time):
                fit.first_report_time = self.clock()
            fit.progress = progress

        self._remaining_efforts[job] = effort
        self._running[job] = fit
        yield on_progress
        self._finished.setdefault(member, []).append((self.clock() - fit.start_time, effort))
        del self._remaining_efforts[job], self._running[job]

    def seconds_left(self) -> float:
        """Return the seconds of fitting that are left, or infinity until each member is timed."""
        now = self.clock()
        trial_seconds = [0.0]
        final_seconds = [0.0]
        for job, effort in self._remaining_efforts.copy().items():
            member, fold = job
            finished = self._finished.get(member)
            if not finished:
                return math.inf
            past_seconds, past_efforts = zip(*finished, strict=True)
            seconds = effort * sum(past_seconds) / sum(past_efforts)
            if fit := self._running.get(job):
                seconds = fit.seconds_left(seconds, now)
            if fold is None:
                final_seconds.append(seconds)
            else:
                trial_seconds.append(seconds)
        # The final fits wait for the trials to end.
        needed = self._wall_seconds(trial_seconds) + self._wall_seconds(final_seconds)
        return min(needed, max(self.deadline - SECONDS_TO_FINISH - now, 0))

    def _wall_seconds(self, fit_seconds: list[float]) -> float:
        """Return how long these fits take in parallel. Each has one core, however long it is."""
        return max(sum(fit_seconds) / self.threads, *fit_seconds)

    @contextmanager
    def show_progress(self, command_start: float) -> Iterator[None]:
        """Show a progress bar, and print the command's total time whenever that changes much.

        `command_start` is the time on `clock` at which the command began.
        """
        is_over = threading.Event()
        fitting_start = self.clock()

        def refresh() -> None:
            printed_total = math.nan
            while not is_over.wait(_REFRESH_SECONDS):
                now = self.clock()
                elapsed = now - fitting_start
                left = self.seconds_left()
                if math.isfinite(left) and self._remaining_efforts:
                    bar.bar_format = "{l_bar}{bar}| [{elapsed}<{remaining}]"
                    bar.total = elapsed + left
                    total = now - command_start + left + SECONDS_TO_FINISH
                    if not 1 / _REPRINT_FACTOR < total / printed_total < _REPRINT_FACTOR:
                        bar.clear()
                        say(f"This should take {format_duration(total)} in all.")
                        printed_total = total
                if bar.total:
                    bar.total = max(bar.total, elapsed)
                bar.update(elapsed - bar.n)

        with progress_bar(None, "Fitting", "s") as bar:
            bar.bar_format = "{desc}: [{elapsed}]"
            thread = threading.Thread(target=refresh, name="progress")
            thread.start()
            try:
                yield
            finally:
                is_over.set()
                thread.join()
            bar.total = bar.n
