"""From a run's candidate to an export."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmark.backbones.catalogue import architecture_of
from benchmark.common.errors import UserError
from benchmark.config import RunConfig
from benchmark.export.folder import FROZEN, TRAINED, Arrays, write_export
from benchmark.inputs import kind_of
from benchmark.store.files import read_arrays
from benchmark.store.runs import RunFolder


def export_candidate(
    folder: RunFolder,
    candidate: str,
    output: Path,
    provenance: Mapping[str, Any],
    weights_file: Path | None = None,
) -> None:
    """`weights_file` is the frozen backbone's, for a probe that was given one."""
    stored, environment = folder.read("config"), folder.read("environment")
    config = RunConfig.from_dict(stored)
    protocol = config.protocol
    if not folder.weights_path(candidate).exists():
        raise UserError(
            f"{folder.path} has no weights of {candidate}: they were deleted, or never kept. "
            "Delete the run's folder and sweep again with keep_weights=true."
        )
    weights: dict[str, Arrays] = {TRAINED: read_arrays(folder.weights_path(candidate))}
    preprocessing, frozen = kind_of(protocol).export(stored, environment, weights_file)
    if frozen:
        weights[FROZEN] = {name: tensor.numpy() for name, tensor in frozen.items()}
    recorded = next(x for x in folder.read("metrics")["candidates"] if x["name"] == candidate)
    description = {
        "classes": stored["dataset"]["classes"],
        "preprocessing": asdict(preprocessing),
        "recorded": recorded["domains"],
        "provenance": {
            **provenance,
            "run": folder.name,
            "step": recorded["step"],
            "dataset": stored["dataset"],
            "training_version": stored["training_version"],
            "environment": environment,
        },
        "config": config.to_dict(),
        "task": stored["task"],
        "architecture": architecture_of(protocol.backbone, environment["weights_id"]),
    }
    write_export(output, description, weights)
