"""What `precision=auto` comes to. It enters run names, so it is settled before any job starts."""

import os
import re

import torch

from benchmark.common.machine import output_of
from sweeps.schema import Launcher, SweepConfig

# Cards from before Ampere, as clusters name them in resources, features and partitions.
_WITHOUT_BF16 = re.compile(
    r"(?<![a-z0-9])(t4|g?v100|p100|p40?|k[248]0|m[46]0|titan|gtx|(rtx)?[_-]?(1080|2080)"
    r"|rtx_?[568]000(?![_-]?ada)|turing|volta|pascal|kepler)(?![0-9])",
    re.IGNORECASE,
)
_ASKING_FOR_CARDS = ("gres", "gpus", "constraint")


def automatic_precision(config: SweepConfig, device: str) -> str:
    if not device.startswith("cuda"):
        return "fp32"
    if config.launcher.name == "slurm":
        return "fp32" if _gets_old_cards(config.launcher) else "bf16"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"


def _gets_old_cards(launcher: Launcher) -> bool:
    """As far as names tell. A job that finds otherwise refuses to train."""
    asked = [
        str(each) for key, each in launcher.sbatch.items() if key.startswith(_ASKING_FOR_CARDS)
    ]
    if _WITHOUT_BF16.search(" ".join(asked)):
        return True
    partition = os.getenv("SBATCH_PARTITION", launcher.sbatch.get("partition", launcher.partition))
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
