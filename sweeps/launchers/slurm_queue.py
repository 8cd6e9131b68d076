"""What SLURM has queued. It asks squeue: sacct needs accounting, which many clusters lack."""

import re
import subprocess

from benchmark.common.errors import UserError
from benchmark.store.studies import StudyFolder

JOB_NAME = "shiftbed"
_DEFAULT_ARRAY_LIMIT = 1001


def _ask(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        raise UserError(
            f"SLURM's {command[0]} is not on the PATH. Use a login node, or launcher=local."
        ) from None
    except subprocess.CalledProcessError as error:
        raise UserError(
            f"{command[0]} failed: {error.stderr.strip()}. Try again when SLURM answers."
        ) from None


def array_limit() -> int:
    found = re.search(
        r"^MaxArraySize\s*=\s*(\d+)", _ask("scontrol", "show", "config"), re.MULTILINE
    )
    return max(1, int(found[1])) if found else _DEFAULT_ARRAY_LIMIT


def queued_runs(folder: StudyFolder) -> set[str]:
    """The runs whose job is waiting or running."""
    if not (submissions := folder.submissions()):
        return set()
    live = set(_ask("squeue", "--noheader", "--array", f"--name={JOB_NAME}", "--format=%i").split())
    return {run for run, job in submissions.items() if job in live}
