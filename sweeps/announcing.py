"""What a sweep says before it trains: where, for how long, and why it finds no earlier runs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

import torch

from benchmark.backbones import SMALL_NETWORKS
from benchmark.common.console import say, warn
from benchmark.common.errors import UserError
from benchmark.data.names import short_paths
from benchmark.devices import device_name, has_bf16
from benchmark.drivers import takes_one_process, why_no_cuda
from benchmark.store.studies import StudyFolder, latest_runs
from sweeps.jobs import Job
from sweeps.planning import Sweep
from sweeps.timing import expected_seconds, in_words

_GPU_PRESETS = ("paper", "domainbed")
_LONG_SECONDS = 24 * 3600


def announce(sweep: Sweep, n_done: int, untrained: Sequence[Job]) -> float | None:
    """Returns the expected seconds, if they can be told."""
    config, device = sweep.config, sweep.context.execution.device
    say(f"{sweep.study.dataset}, preset {config.preset}: {len(sweep.jobs)} runs, {n_done} done.")
    if untrained and (change := what_changed(sweep)):
        say(change)
    where = f"Device {device}, precision {sweep.context.protocol.precision}."
    if not untrained:
        say(where)
        return 0
    seconds, basis = _expectation(sweep, len(untrained))
    if seconds is None:
        say(f"{where} Once a run is done, the same command tells how long the rest will take.")
        return None
    say(f"{where} Expect {in_words(seconds)} {basis}.")
    if config.launcher.name == "local":
        _advise_on_bf16(sweep)
    if not device.startswith("cuda"):
        _warn_of_no_gpu(sweep, len(untrained), seconds)
    return seconds


def _expectation(sweep: Sweep, n_left: int) -> tuple[float | None, str]:
    device, is_local = sweep.context.execution.device, sweep.config.launcher.name == "local"
    # A trial would hold a GPU that takes one process, and keep the workers off it.
    if device == "cpu" or (is_local and not takes_one_process()):
        with suppress(RuntimeError):  # If the device is full or faulty, the runs will say so.
            seconds, _ = expected_seconds(sweep)
            torch.cuda.empty_cache()
            return seconds, f"on this machine ({device_name(device)}), beside any download"
    finished = [job.folder for job in sweep.jobs if job.folder.status()[0] == "done"]
    seconds_of = [each.read("status")["seconds"] for each in finished]
    return n_left * fmean(seconds_of) if finished else None, "of one device's time"


def _advise_on_bf16(sweep: Sweep) -> None:
    protocol, device = sweep.context.protocol, sweep.context.execution.device
    if device != "cpu" or protocol.backbone in SMALL_NETWORKS:
        return
    is_used = "bf16" in (protocol.precision, protocol.embedding_precision)
    if is_used and not has_bf16(device):
        warn("This CPU seems to have no bf16 instructions, so precision=fp32 would be faster.")
    elif has_bf16(device) and not is_used:
        say("This CPU has bf16 instructions: precision=bf16 would be faster, as a new study.")


def _warn_of_no_gpu(sweep: Sweep, n_left: int, seconds: float) -> None:
    config, device = sweep.config, sweep.context.execution.device
    is_automatic = config.device == "auto"
    trouble = why_no_cuda() if is_automatic and config.launcher.name == "local" else None
    if config.preset in _GPU_PRESETS or seconds > _LONG_SECONDS:
        chosen = "launcher.gpus=0" if is_automatic else f"device={device}"
        warn(
            f"THIS SWEEP NEEDS A CUDA GPU, AND HAS NONE. On the {device.upper()}, its {n_left} "
            f"run(s) will take {in_words(seconds)}; preset=probe takes far less.\n"
            f"  {trouble or f'{chosen} is set.'}"
        )
    elif trouble and trouble.remedy:
        warn(f"The GPU is not in use. {trouble}")


def what_changed(sweep: Sweep) -> str:
    """Empty unless runs are to be trained anew that the user may take for done."""
    if plans := sweep.folder.plans():
        earlier = {each.slot: each.run for each in latest_runs(plans)}
        count = sum(earlier.get(each.slot, each.run) != each.run for each in sweep.plan.runs)
        cause = "the algorithm's source or shiftbed's training has changed"
        return f"{count} run(s) take the place of earlier ones, since {cause}." if count else ""
    stem = sweep.study.name.rpartition("-")[0]  # A slug, so it holds no wildcard.
    namesakes = sweep.folder.path.parent.glob(f"{stem}-*/plans")
    for plans_path in sorted(namesakes, key=os.path.getmtime, reverse=True):
        with suppress(UserError, OSError):
            other = StudyFolder(plans_path.parent)
            if differences := _differences(sweep, other, plans_path.stat().st_mtime):
                return (
                    f"This is a new study, {sweep.study.name}. It differs from {other.path.name}, "
                    f"whose runs are kept, in {' and '.join(differences)}."
                )
    return ""


def _differences(sweep: Sweep, other: StudyFolder, last_swept: float) -> list[str]:
    old, new, found = other.study(), sweep.study, []
    names = ("backbone", "weights", "domains", "classes", "reported_split")
    before, now = ({name: getattr(each, name) for name in names} for each in (old, new))
    if old.fingerprint != new.fingerprint:
        found.append(f"its data{_newer_files(sweep, last_swept)}")
    if old.protocol_key != new.protocol_key:
        # A study records only what the user changed, and a run all of it.
        for planned in latest_runs(other.plans()):
            with suppress(UserError, OSError):
                before |= other.run(planned.run).read("config")["protocol"]
                now |= sweep.context.protocol.identity(new.weights)
                break
    found += [
        f"{name} ({before.get(name, 'the default')}, now {now.get(name, 'the default')})"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    return found or ([] if old.protocol_key == new.protocol_key else ["its protocol"])


def _newer_files(sweep: Sweep, since: float) -> str:
    newer = [path for path in sweep.dataset.paths if os.path.getctime(path) > since]
    if not 0 < len(newer) < len(sweep.dataset):
        return " (samples or labels were changed, added or removed)"
    return f" (changed since: {short_paths(newer)})"
