"""The summary that a sweep prints before training: its device, time, and changed settings."""

import math
import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from benchmark.backbones.names import SMALL_NETWORKS
from benchmark.common.console import format_duration, say, warn
from benchmark.common.errors import UserError, join_first_few
from benchmark.data.names import short_path
from benchmark.devices import has_bf16
from benchmark.drivers import why_no_cuda
from benchmark.store.studies import StudyFolder, latest_runs
from sweeps.budget import Budget, group_by_round
from sweeps.jobs import Job
from sweeps.planning import Sweep
from sweeps.schema import SweepConfig
from sweeps.timing import SweepTimeEstimate, estimate_sweep_time

_GPU_PRESETS = ("paper", "authors", "domainbed")
_LONG_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Workload:
    """The part of a sweep that one command will run."""

    jobs: list[Job]
    untrained: list[Job]  # The others need only scores.
    n_done: int
    seconds: float | None = None  # the estimated run time, if there is one
    budget: Budget | None = None


def announce_workload(sweep: Sweep, budget_seconds: float = math.inf) -> Workload:
    """Work out which jobs to run within the budget, and print the device and estimated time."""
    config, key, device = sweep.config, sweep.context.scoring_key, sweep.context.execution.device
    jobs = [job for job in sweep.jobs if not job.is_finished(key)]
    jobs.sort(key=lambda job: job.folder.status()[0] == "failed")  # Last, as they may fail again.
    work = Workload(
        jobs, [each for each in jobs if not each.is_trained(key)], len(sweep.jobs) - len(jobs)
    )
    if config.prepare_only and not config.dry_run:
        return work
    runs = f"{len(sweep.jobs)} runs, {work.n_done} done"
    say(f"{sweep.study.dataset}, preset {config.preset}: {runs}.")
    if config.curve_every and work.n_done and not _has_curves(sweep, work):
        warn("Finished runs keep the curves that they have. For others, set another out.")
    where = f"Device {device}, precision {sweep.context.protocol.precision}."
    if not work.untrained:
        say(where)
        return replace(work, seconds=0)
    if change := explain_retraining(sweep):
        say(change)
    if (time_estimate := estimate_sweep_time(sweep, work.untrained)) is None:
        if config.budget:
            raise UserError("The jobs' device can't be timed from here. Set images_per_second too.")
        say(f"{where} Once a run is done, the same command tells how long the rest will take.")
        return work
    if config.budget:
        work = _cut_to_budget(
            work, Budget(budget_seconds, time_estimate, jobs), time_estimate, config
        )
    seconds = time_estimate.seconds(work.jobs)
    say(f"{where} Expect {format_duration(seconds)} {time_estimate.basis}.")
    if config.launcher.name == "local":
        _advise_on_bf16(sweep)
    if not (device.startswith("cuda") or config.images_per_second):
        _warn_of_no_gpu(sweep, len(work.untrained), seconds)
    return replace(work, seconds=seconds)


def _has_curves(sweep: Sweep, work: Workload) -> bool:
    """Return whether the first finished run logged a validation metric along its curve."""
    done = next(job for job in sweep.jobs if job not in work.jobs)
    points = done.folder.read("metrics").get("losses", [{}])
    return all("val_acc" in point or "val_mae" in point for point in points)


def _cut_to_budget(
    work: Workload, budget: Budget, foretold: SweepTimeEstimate, config: SweepConfig
) -> Workload:
    """Return the workload cut down to the rounds that fit in the budget, and print how many."""
    left, bought = group_by_round(work.jobs), group_by_round(budget.bought)
    if not bought:
        raise UserError(
            f"budget={config.budget} buys nothing: the next round, of {len(left[0])} run(s), takes "
            f"{format_duration(foretold.seconds(left[0]))} {foretold.basis}. Raise the budget."
        )
    counts = Counter(jobs[0].config.algorithm for jobs in bought)
    say(
        f"budget={config.budget} buys {len(bought):,} of the {len(left):,} rounds that are left "
        f"({', '.join(f'{name}: {count:,}' for name, count in counts.items())}). A round is one "
        "setting on every target. The same command again goes on from there."
    )
    names = {job.folder.name for job in budget.bought}
    untrained = [job for job in work.untrained if job.folder.name in names]
    return replace(work, jobs=budget.bought, untrained=untrained, budget=budget)


def _advise_on_bf16(sweep: Sweep) -> None:
    """Print a hint if the other precision would be faster on this CPU."""
    protocol, device = sweep.context.protocol, sweep.context.execution.device
    if device != "cpu" or protocol.backbone in SMALL_NETWORKS:
        return
    is_used = "bf16" in (protocol.precision, protocol.embedding_precision)
    if is_used and not has_bf16(device):
        warn("This CPU seems to have no bf16 instructions, so precision=fp32 would be faster.")
    elif has_bf16(device) and not is_used:
        say("This CPU has bf16 instructions: precision=bf16 would be faster, as a new study.")


def _warn_of_no_gpu(sweep: Sweep, n_left: int, seconds: float) -> None:
    """Warn if the sweep will be very slow without a GPU, or if a GPU is present but unusable."""
    config, device = sweep.config, sweep.context.execution.device
    is_automatic = config.device == "auto"
    trouble = why_no_cuda() if is_automatic and config.launcher.name == "local" else None
    if seconds > _LONG_SECONDS and sweep.feed.is_vector:  # A GPU would hardly help.
        warn("That is long. Set a budget, such as budget=3h, or fewer targets=[…] or seeds=[…].")
    elif config.preset in _GPU_PRESETS or seconds > _LONG_SECONDS:
        chosen = "launcher.gpus=0" if is_automatic else f"device={device}"
        warn(
            f"THIS SWEEP NEEDS A CUDA GPU, AND HAS NONE. On the {device.upper()}, its {n_left} "
            f"run(s) will take {format_duration(seconds)}. Set a budget, such as budget=3h.\n"
            f"  {trouble or f'{chosen} is set.'}"
        )
    elif trouble and trouble.remedy:
        warn(f"The GPU is not in use. {trouble}")


def explain_retraining(sweep: Sweep) -> str:
    """Return a message if runs that the user may think are done will be trained again.

    It says what changed. If there are no such runs, it is empty.
    """
    if plans := sweep.folder.plans():
        earlier = {each.slot: each.run for each in latest_runs(plans)}
        count = sum(earlier.get(each.slot, each.run) != each.run for each in sweep.plan.runs)
        cause = "the algorithm's source or shiftbed's training has changed"
        return f"{count} run(s) take the place of earlier ones, since {cause}." if count else ""
    stem = sweep.study.name.rpartition("-")[0]  # A slug, so it holds no wildcard.
    similar_studies = sweep.folder.path.parent.glob(f"{stem}-*/plans")
    for plans_path in sorted(similar_studies, key=os.path.getmtime, reverse=True):
        with suppress(UserError, OSError):
            other = StudyFolder(plans_path.parent)
            if differences := _differences(sweep, other, plans_path.stat().st_mtime):
                return (
                    f"This is a new study, {sweep.study.name}. It differs from {other.path.name}, "
                    f"whose runs are kept, in {' and '.join(differences)}."
                )
    return ""


def _differences(sweep: Sweep, other: StudyFolder, last_swept: float) -> list[str]:
    """Return a phrase for each way in which the sweep's study differs from `other`."""
    old, new, differences = other.study(), sweep.study, []
    names = ("backbone", "weights", "domains", "classes", "reported_split", "variant")
    before, now = ({name: getattr(each, name) for name in names} for each in (old, new))
    if old.fingerprint != new.fingerprint:
        differences.append(f"its data{_newer_files(sweep, last_swept)}")
    if old.protocol_key != new.protocol_key:
        # A study records only what the user changed, and a run all of it.
        for planned in latest_runs(other.plans()):
            with suppress(UserError, OSError):
                before |= other.run(planned.run).read("config")["protocol"]
                now |= sweep.context.protocol.identity(new.weights)
                break
    differences += [
        f"{name} ({before.get(name, 'the default')}, now {now.get(name, 'the default')})"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    return differences or ([] if old.protocol_key == new.protocol_key else ["its protocol"])


def _newer_files(sweep: Sweep, since: float) -> str:
    """Return a remark in brackets that names the data files changed since then, if it can."""
    newer = [path for path in sweep.dataset.paths if os.path.getctime(path) > since]
    if not 0 < len(newer) < len(sweep.dataset):
        return " (samples or labels were changed, added or removed)"
    return f" (changed since: {join_first_few(map(short_path, newer), 3)})"
