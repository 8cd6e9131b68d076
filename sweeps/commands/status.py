"""`shiftbed status`: which runs are done, running, failed and pending."""

import argparse
import json
import sys
from collections import Counter
from typing import Any

from benchmark.common.console import write_stdout
from benchmark.common.errors import UserError
from benchmark.common.files import user_path
from benchmark.store.files import is_locked
from benchmark.store.studies import StudyFolder, find_studies, latest_runs
from sweeps.launchers.slurm_queue import queued_runs

STATES = ("done", "running", "failed", "pending")
_MAX_PER_STATE = 20


def study_status(study: StudyFolder) -> dict[str, Any]:
    """Return the state of each of a study's planned runs, and the count in each state."""
    slurm_job_by_run = study.submissions()
    try:
        queued = queued_runs(study)
    except UserError as error:
        print(f"Warning: the queue is unknown. {error}", file=sys.stderr)
        slurm_job_by_run, queued = {}, set()
    runs = []
    # Each sweep command stores a plan. A run that was planned again replaces its older version.
    for planned in latest_runs(study.plans()):
        folder = study.run(planned.run)
        job = slurm_job_by_run.get(planned.run)
        state, reason = folder.status()
        log = folder.log_path
        if state in ("failed", "pending") and planned.run in queued:
            state, reason = "pending", f"queued as SLURM job {job}"
        elif state == "pending" and job:
            state, reason = "failed", f"SLURM job {job} ended before the run did"
            log = next(study.slurm_path.glob(f"{job}_0_log.out"), log)
        runs.append({"run": planned.run, "state": state, "reason": reason, "log": str(log)})
    counts = Counter(run["state"] for run in runs)
    # A sweep holds this lock while it caches its inputs, before its runs can train.
    study_fields = {"study": str(study.path), "filling_caches": is_locked(study.caches_lock)}
    return {**study_fields, **{state: counts[state] for state in STATES}, "runs": runs}


def _as_text(status: dict[str, Any], show_all: bool) -> str:
    lines = [status["study"], "  " + ", ".join(f"{status[state]} {state}" for state in STATES)]
    if status["filling_caches"]:
        lines.append("  Its sweep is filling the caches.")
    for state in STATES if show_all else STATES[1:]:
        runs = [run for run in status["runs"] if run["state"] == state]
        for run in runs if show_all else runs[:_MAX_PER_STATE]:
            lines.append(f"  {state:8} {run['run']}  {run['reason']}".rstrip())
            if state == "failed":
                lines.append(f"{'':11}log: {run['log']}")
        if not show_all and len(runs) > _MAX_PER_STATE:
            lines.append(f"  {state:8} and {len(runs) - _MAX_PER_STATE} more; --all lists them")
    return "\n".join(lines) + "\n"


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Add the command's options to the parser, and parse `words`, its command-line arguments."""
    parser.description = "List the runs of each sweep by their state."
    add = parser.add_argument
    add("out", nargs="?", type=user_path, default="runs", help="default: runs")
    add("--all", action="store_true", help="name every run")
    add("--json", action="store_true", help="print every run, as JSON")
    return parser.parse_args(words)


def run(arguments: argparse.Namespace) -> None:
    if not (studies := find_studies(arguments.out)):
        raise UserError(f"No sweep has begun under {arguments.out}. Name a sweep's out folder.")
    statuses = [study_status(study) for study in studies]
    if arguments.json:
        write_stdout(json.dumps(statuses, indent=1) + "\n")
    else:
        write_stdout("\n".join(_as_text(status, arguments.all) for status in statuses))
