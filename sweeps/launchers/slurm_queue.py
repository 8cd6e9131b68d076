"""Queries of SLURM's queue. They use squeue: sacct needs accounting, which many clusters lack."""

import os
import re
import shutil
import subprocess

from benchmark.common.errors import UserError
from benchmark.store.studies import StudyFolder

_DEFAULT_ARRAY_LIMIT = 1001  # SLURM's own default for MaxArraySize


def require_slurm(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            raise UserError(
                f"SLURM's {program} is not on the PATH. Use a login node, or launcher=local."
            )


def _run_slurm_command(*command: str) -> str:
    """Run a SLURM command, and return its output."""
    require_slurm(command[0])
    # A user's own defaults for squeue would hide jobs, which would then be submitted twice.
    clean_env = {
        name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")
    }
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, env=clean_env
        ).stdout
    except subprocess.CalledProcessError as error:
        raise UserError(
            f"{command[0]} failed: {error.stderr.strip()}. Try again when SLURM answers."
        ) from None


def array_limit() -> int:
    """Return the largest job array that the cluster accepts."""
    config = _run_slurm_command("scontrol", "show", "config")
    limits = re.findall(r"\b(?:MaxArraySize|max_array_tasks) *= *(\d+)", config, re.IGNORECASE)
    return max(1, min(map(int, limits), default=_DEFAULT_ARRAY_LIMIT))


def queued_runs(folder: StudyFolder) -> set[str]:
    """Return the names of the runs whose SLURM job is waiting or running."""
    if not (job_id_by_run := folder.submissions()):
        return set()
    # Include hidden partitions, and don't filter by job name, since the user may have changed it.
    queued_job_ids = set(
        _run_slurm_command("squeue", "--all", "--noheader", "--array", "--format=%i").split()
    )
    return {run for run, job_id in job_id_by_run.items() if job_id in queued_job_ids}
