"""Estimating how long a table's deploy will take, from the fits that are done."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from benchmark.common.console import format_duration, progress_bar, say

SECONDS_TO_FINISH = 4  # converting, calibrating, the card and leaving
_TICK, _WORTH_SAYING = 0.2, 1.5
_TELLING_SHARE = 0.05  # of a fit, from which its own pace counts
_OVERDUE = 0.25  # of its time so far, which a late fit is taken to need still
FitJob = tuple[Hashable, int | None]  # a member, and its fold; None for its last fit, to all sites


@dataclass
class _RunningFit:
    start: float
    first_report: float = math.nan
    share: float = 0

    def left(self, expected: float, now: float) -> float:
        if self.share >= _TELLING_SHARE:
            return (now - self.first_report) * (1 - self.share) / self.share
        return max(expected - (spent := now - self.start), _OVERDUE * spent)


@dataclass
class TimeEstimate:
    """Estimates a fit's time as its effort, times the seconds for each unit of effort so far."""

    threads: int
    deadline: float = math.inf
    clock: Callable[[], float] = time.monotonic
    _efforts: dict[FitJob, float] = field(default_factory=dict)  # of those that are not done
    _running: dict[FitJob, _RunningFit] = field(default_factory=dict)
    _done: dict[Hashable, list[tuple[float, float]]] = field(default_factory=dict)

    def expect(self, efforts: Mapping[FitJob, float]) -> None:
        """Set the efforts of all the fits that are still to come."""
        self._efforts = dict(efforts)

    def skip(self, job: FitJob) -> None:
        del self._efforts[job]

    @contextmanager
    def timing(self, job: FitJob, effort: float) -> Iterator[Callable[[float], None]]:
        """Time a fit, and yield a function that it may call with the share that is done."""

        def report(share: float) -> None:
            if math.isnan(own.first_report):
                own.first_report = self.clock()
            own.share = share

        self._efforts[job] = effort
        own = self._running[job] = _RunningFit(self.clock())
        yield report
        self._done.setdefault(job[0], []).append((self.clock() - own.start, effort))
        del self._efforts[job], self._running[job]

    def seconds_left(self) -> float:
        """Return the seconds of fitting that are left, or infinity until each member is timed."""
        now, trials, lasts = self.clock(), [0.0], [0.0]
        for job, effort in self._efforts.copy().items():
            if not (done := self._done.get(job[0])):
                return math.inf
            expected = effort * sum(x for x, _ in done) / sum(x for _, x in done)
            left = own.left(expected, now) if (own := self._running.get(job)) else expected
            (lasts if job[1] is None else trials).append(left)
        # The last fits wait for the trials, and a fit has one core however long it is.
        needed = sum(max(sum(lefts) / self.threads, *lefts) for lefts in (trials, lasts))
        return min(needed, max(self.deadline - SECONDS_TO_FINISH - now, 0))

    @contextmanager
    def show_progress(self, start: float) -> Iterator[None]:
        """Show a progress bar, and print the whole time from `start` whenever that changes much."""

        def tick() -> None:
            told = math.nan
            while not is_over.wait(_TICK):
                spent, left = (now := self.clock()) - begun, self.seconds_left()
                if math.isfinite(left) and self._efforts:
                    bar.bar_format = "{l_bar}{bar}| [{elapsed}<{remaining}]"
                    bar.total, whole = spent + left, now - start + left + SECONDS_TO_FINISH
                    if not 1 / _WORTH_SAYING < whole / told < _WORTH_SAYING:
                        bar.clear()
                        say(f"This should take {format_duration(told := whole)} in all.")
                bar.total = bar.total and max(bar.total, spent)
                bar.update(spent - bar.n)

        is_over, begun = threading.Event(), self.clock()
        with progress_bar(None, "Fitting", "s") as bar:
            bar.bar_format = "{desc}: [{elapsed}]"
            (ticker := threading.Thread(target=tick, name="outlook")).start()
            try:
                yield
            finally:
                is_over.set()
                ticker.join()
            bar.total = bar.n
