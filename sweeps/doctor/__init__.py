"""Checks of whether this machine is ready for sweeps, with a remedy for each failure."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from benchmark.common.machine import default_cache_dir
from sweeps.doctor import checks
from sweeps.doctor.checks import Finding


def examine(wanted_device: str, data_dir: Path, out: Path) -> Iterator[Finding]:
    """Yield the findings of every check. The training checks run only on an accelerator."""
    yield from _guarded("versions", checks.versions)
    device_findings = list(_guarded("device", partial(checks.device, wanted_device)))
    yield from device_findings
    device, cache_dir = device_findings[0].figures.get("device", "cpu"), default_cache_dir()
    yield from _guarded("disk", partial(checks.disks, out, data_dir, cache_dir, device))
    yield from _guarded("downloads", partial(checks.weights_and_data, data_dir, cache_dir))
    if device != "cpu":
        yield from _guarded("algorithms", partial(_trial, "agreement", device))
        yield from _guarded("speed", partial(_trial, "speed", device))


def _trial(name: str, device: str) -> Iterable[Finding]:
    """Run the function of this name in `trials`."""
    from sweeps.doctor import trials  # Imported here, so that a broken library is a finding.

    return getattr(trials, name)(device)


def _guarded(name: str, check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """Yield a check's findings, and turn any exception into a failed finding."""
    try:
        yield from check()
    except Exception as error:  # A broken installation can raise anything.
        yield Finding.of_error(name, error)
