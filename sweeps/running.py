"""A planned sweep carried out: check the disk, fill the caches, launch, and report."""

import json
from collections.abc import Callable
from functools import partial

from benchmark.common.console import say, warn, write_stdout
from benchmark.common.errors import UserError
from benchmark.common.files import write_bytes
from benchmark.inputs import kind_of
from benchmark.store.candidates import TABLE_NAME, write_table
from selection.report import render
from sweeps.jobs import Job
from sweeps.launchers.local import run_locally, worker_devices
from sweeps.planning import Sweep
from sweeps.space import Need, disk_need, free_bytes


def run_sweep(sweep: Sweep, show: Callable[[str], None] = write_stdout) -> int:
    """Shows the table, and returns how many runs failed."""
    config, setting, execution = sweep.config, sweep.setting, sweep.setting.execution
    for warning in sweep.study.warnings:
        warn(warning)
    left = [job for job in sweep.jobs if not job.is_finished(setting.scoring_key)]
    left.sort(key=lambda job: job.folder.status()[0] == "failed")  # They may stop the sweep again.
    untrained = [job for job in left if job.folder.status()[0] != "done"]
    is_local = config.launcher.name == "local"
    devices = worker_devices(
        execution.device, execution.threads, config.jobs_per_gpu, config.workers
    )
    need = disk_need(
        sweep, len(untrained), len(devices) if is_local else config.launcher.parallel_jobs
    )
    if config.dry_run:
        _print_dry_run(sweep, left, need)
        return 0
    # Here, once, so that bad images or missing weights give one message and not one a run.
    prepare = partial(kind_of(setting.protocol).prepare, sweep.dataset, setting.request.cache_dir)
    if config.prepare_only:
        prepare(execution.device if is_local else "cpu")
        say(f"The caches and weights are ready in {setting.request.cache_dir}.")
        return 0
    if need.shortfall:
        raise UserError(need.shortfall)

    done = len(sweep.jobs) - len(left)
    say(f"{sweep.study.dataset}, preset {config.preset}: {len(sweep.jobs)} runs, {done} done.")
    if is_local and untrained:
        prepare(execution.device)
    sweep.folder.record(sweep.study, sweep.plan)
    if left and not is_local:
        from sweeps.launchers.slurm import submit

        say(submit(left, setting, sweep.folder, config.launcher))
        return 0
    failures = run_locally(left, setting, devices, done) if left else 0
    _report(sweep, show)
    if failures:
        say(f"{failures} run(s) failed. The same command retries them.")
    return failures


def _print_dry_run(sweep: Sweep, left: list[Job], need: Need) -> None:
    summary = {
        "dataset": sweep.study.dataset,
        "preset": sweep.study.preset,
        "backbone": sweep.study.backbone,
        "runs": len(sweep.jobs),
        "done": len(sweep.jobs) - len(left),
        "candidates": len(sweep.jobs) * len(sweep.setting.protocol.candidate_steps()),
        "disk_bytes": need.runs + need.caches,
        "cache_bytes": need.caches,
        "free_bytes": free_bytes(sweep.folder.path),
        "fits": not need.shortfall,
        "folder": str(sweep.folder.path),
    }
    write_stdout(json.dumps(summary) + "\n")
    if need.shortfall:
        say(need.shortfall)


def _report(sweep: Sweep, show: Callable[[str], None]) -> None:
    """Shows this sweep's table. The stored table and the page hold the whole study."""
    table = sweep.folder.table([sweep.plan])
    show(render([table], brief=True))
    if len(sweep.folder.plans()) > 1:
        table = sweep.folder.table()
    stored, page = sweep.folder.path / TABLE_NAME, sweep.folder.path / "report.html"
    before = stored.read_bytes() if stored.exists() else b""
    write_table(stored, table)
    if stored.read_bytes() != before or not page.exists():  # Drawing takes seconds.
        page.unlink(missing_ok=True)
        write_bytes(page, render([table], "html").encode())
    say(f"The whole report, with figures: {page}")
