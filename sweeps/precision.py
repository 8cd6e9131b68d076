"""Resolution of automatic precisions. They enter run names, so this precedes every job."""

import os
import re

from benchmark.common.machine import output_of
from benchmark.devices import has_bf16
from sweeps.schema import LauncherSettings, SweepConfig

# These are GPUs from before Ampere, as clusters name them in resources, features and partitions.
_WITHOUT_BF16 = re.compile(
    r"(?<![a-z0-9])(t4|g?v100|p100|p40?|k[248]0|m[46]0|titan|gtx|(rtx)?[_-]?(1080|2080)"
    r"|rtx_?[568]000(?![_-]?ada)|turing|volta|pascal|kepler)(?![0-9])",
    re.IGNORECASE,
)
AUTOMATIC = ("auto", "fastest")  # Both take bf16 on a GPU that has it; "fastest" does on a CPU too.
_GPU_REQUEST_KEYS = ("gres", "gpus", "constraint")


def resolve_precision(config: SweepConfig, device: str) -> str:
    """Return the training precision, choosing bf16 or fp32 if the setting is automatic."""
    if config.precision not in AUTOMATIC:
        return config.precision
    if config.launcher.name == "slurm":
        is_fast = device.startswith("cuda") and not _may_get_gpus_without_bf16(config.launcher)
    else:
        # `auto` leaves a CPU in fp32, so that a preset names the same runs on every CPU.
        is_fast = has_bf16(device) and (device != "cpu" or config.precision == "fastest")
    return "bf16" if is_fast else "fp32"


def resolve_embedding_precision(config: SweepConfig, precision: str) -> str:
    """Return the precision in which a frozen backbone computes its embeddings.

    `precision` is that of training, as `resolve_precision` returns it.
    """
    if config.embedding_precision != "auto":
        return config.embedding_precision
    # A cluster's cache may be filled on its login node, whose instructions are not the jobs'.
    is_requested = config.precision == "bf16" or (
        config.precision == "fastest" and config.launcher.name == "local"
    )
    return precision if config.frozen and is_requested else "fp32"


def _may_get_gpus_without_bf16(launcher: LauncherSettings) -> bool:
    """Guess from SLURM's names whether jobs will get GPUs without bf16.

    If the guess is wrong and a job gets such a GPU, the job refuses to train.
    """
    # `sbatch` holds the user's own options for SLURM's command of that name.
    requested = [
        str(each) for key, each in launcher.sbatch.items() if key.startswith(_GPU_REQUEST_KEYS)
    ]
    if _WITHOUT_BF16.search(" ".join(requested)):
        return True
    partition = os.getenv("SBATCH_PARTITION", launcher.sbatch.get("partition", launcher.partition))
    # sinfo prints each partition's name, resources and features. A * marks the default one.
    offered = [
        line
        for line in output_of("sinfo", "--all", "--noheader", "--format=%P %G %f").splitlines()
        for name, _, resources in [line.partition(" ")]
        if "gpu" in resources
        and (name.rstrip("*") in str(partition).split(",") if partition else name.endswith("*"))
    ]
    if not offered:
        return bool(_WITHOUT_BF16.search(str(partition)))
    return all(map(_WITHOUT_BF16.search, offered))
