"""Checks of whether this machine is ready for sweeps, with a remedy for each failure."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from benchmark.common.machine import default_cache_dir
from sweeps.doctor import checks
from sweeps.doctor.checks import CheckResult


def run_checks(wanted_device: str, data_dir: Path, out: Path) -> Iterator[CheckResult]:
    """Yield the results of every check. The training checks run only on an accelerator.

    `wanted_device` is the `device` setting, such as "auto", and `out` is where runs would go.
    """
    yield from _catch_failures("versions", checks.check_versions)
    device_results = list(_catch_failures("device", lambda: _check_device(wanted_device)))
    yield from device_results
    # `figures` holds what a check found, here the device that the setting resolves to.
    device = device_results[0].figures.get("device", "cpu")
    cache_dir = default_cache_dir()
    yield from _catch_failures("disk", lambda: checks.check_disks(out, data_dir, cache_dir, device))
    yield from _catch_failures("downloads", lambda: _check_downloads(data_dir, cache_dir))
    if device != "cpu":
        yield from _catch_failures(
            "algorithms", lambda: _run_training_check("check_agreement", device)
        )
        yield from _catch_failures("speed", lambda: _run_training_check("check_speed", device))


# These three import their checks when they run, so that a broken library is a failed check.


def _check_device(wanted_device: str) -> Iterable[CheckResult]:
    from sweeps.doctor.device import check_device

    return check_device(wanted_device)


def _check_downloads(data_dir: Path, cache_dir: Path) -> Iterable[CheckResult]:
    from sweeps.doctor.downloads import check_weights_and_data

    return check_weights_and_data(data_dir, cache_dir)


def _run_training_check(name: str, device: str) -> Iterable[CheckResult]:
    """Run the function of this name in `trials`, which trains briefly on the device.

    `check_agreement` compares the algorithms' results there with the CPU's.
    """
    from sweeps.doctor import trials

    return getattr(trials, name)(device)


def _catch_failures(name: str, check: Callable[[], Iterable[CheckResult]]) -> Iterator[CheckResult]:
    """Yield a check's findings, and turn any exception into a failed finding."""
    try:
        yield from check()
    except Exception as error:  # A broken installation can raise anything.
        yield CheckResult.of_error(name, error)
