"""From a run's candidate to an export."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from benchmark.backbones import Backbone, build_backbone, weights_key
from benchmark.backbones.catalogue import architecture_of
from benchmark.common.errors import UserError
from benchmark.config import RunConfig
from benchmark.export.folder import FROZEN, TRAINED, Arrays, write_export
from benchmark.export.preprocessing import Preprocessing
from benchmark.inputs.embeddings import frozen_backbone
from benchmark.store.files import read_arrays
from benchmark.store.runs import RunFolder

_CHANNELS = {1: "L", 2: "RG", 3: "RGB"}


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
    normalisation = stored["normalisation"]
    _check_weights_file(config, weights_file)
    if protocol.frozen:
        backbone = _frozen_backbone(config, environment, weights_file)
        state = backbone.network.state_dict()
        weights[FROZEN] = {name: tensor.numpy() for name, tensor in state.items()}
        normalisation = {"mean": backbone.mean, "std": backbone.std}
    preprocessing = Preprocessing(
        size=protocol.image_size,
        resize=stored["resize"],
        channels="RGB" if protocol.frozen else _CHANNELS[stored["task"]["input_shape"][0]],
        **normalisation,
    )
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


def _check_weights_file(config: RunConfig, file: Path | None) -> None:
    if not (config.protocol.frozen and config.weights_key.startswith("sha256:")):
        if file is not None:
            raise UserError("This run needs no file of frozen weights. Leave out --weights.")
    elif file is None:
        raise UserError(
            "This probe's backbone came from a file, and a run keeps no paths. "
            "Name the file with --weights FILE."
        )
    elif weights_key(str(file)) != config.weights_key:
        raise UserError(
            f"{file} is not the file that this probe was trained on, which has "
            f"{config.weights_key}. Name that one with --weights."
        )


def _frozen_backbone(
    config: RunConfig, environment: Mapping[str, Any], file: Path | None
) -> Backbone:
    name, size, recorded = (
        config.protocol.backbone,
        config.protocol.image_size,
        environment["weights_id"],
    )
    if config.weights_key == "pretrained":
        backbone = build_backbone(name, "pretrained", (3, size, size), recorded_id=recorded)
    else:
        backbone = frozen_backbone(name, str(file or "random"), size)
    # A run records the bare name where it knew no more.
    if recorded not in (backbone.weights_id, name):
        raise UserError(
            f"This probe was trained on the weights {recorded}, but '{name}' now gives "
            f"{backbone.weights_id}. Export with the library versions in the run's "
            "environment.json."
        )
    trained_with = environment["versions"]["torch"]
    if config.weights_key == "random" and torch.__version__.split("+")[0] not in trained_with:
        warnings.warn(
            f"The backbone's random weights were drawn by torch {trained_with}, and this version "
            "may draw others. Check the exported model's accuracy.",
            stacklevel=2,
        )
    return backbone
