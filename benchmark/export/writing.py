"""From runs' candidates to a model."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.backbones.catalogue import architecture_of, shared_name
from benchmark.common.errors import UserError
from benchmark.common.files import digest
from benchmark.config import RunConfig
from benchmark.export.folder import FROZEN, TRAINED, of_input
from benchmark.export.model import Model
from benchmark.inputs import samples_of
from benchmark.store.runs import RunFolder
from benchmark.training import standalone


def model_of(
    candidates: Sequence[tuple[RunFolder, str, float]],
    provenance: Mapping[str, Any],
    weights_file: Path | None = None,
) -> Model:
    """Of candidates with their shares. `weights_file` is a probe's, if it was given one."""
    members: list[dict[str, Any]] = []
    trained: dict[str, np.ndarray] = {}
    frozen: dict[str, np.ndarray] = {}
    shared: dict[str, dict[str, Any]] = {}  # by encoder

    def prefix(index: int) -> str:
        return f"{index}/" if len(candidates) > 1 else ""

    for folder, name, share in candidates:
        (stored, arrays), environment = standalone(folder, name), folder.read("environment")
        # A study's runs have one, but for what each fits to its own rows.
        if (encoder := digest([str(folder.path.parent), stored.get("encoding")])) not in shared:
            protocol = RunConfig.from_dict(stored).protocol
            if weights_file and not samples_of(protocol).needs_weights_file:
                raise UserError("This run needs no file of frozen weights. Leave out --weights.")
            preprocessing, tensors = samples_of(protocol).export(stored, environment, weights_file)
            frozen |= {prefix(len(shared)) + key: each.numpy() for key, each in tensors.items()}
            shared[encoder] = {
                "encoder": prefix(len(shared)),
                "preprocessing": preprocessing,
                "architecture": architecture_of(protocol.backbone, environment["weights_id"]),
            }
        trained |= {prefix(len(members)) + key: each for key, each in arrays.items()}
        own = {"prefix": prefix(len(members)), "share": float(share)}
        members.append({**_described(folder, name, stored), **shared[encoder], **own})
    _check_one_input(members)
    first = members[0]
    description = {**first, "provenance": {**provenance, **first["provenance"]}}
    if len(members) > 1:
        description = {
            "classes": first["classes"],
            "preprocessing": first["preprocessing"],
            "recorded": {},
            "provenance": {**provenance, "dataset": first["provenance"]["dataset"]},
            "members": members,
        }
    text = json.dumps(description)
    for name in {member["config"]["protocol"]["backbone"] for member in members}:
        text = text.replace(json.dumps(name)[1:-1], json.dumps(shared_name(name))[1:-1])
    return Model(json.loads(text), {TRAINED: trained, **({FROZEN: frozen} if frozen else {})})


def _described(folder: RunFolder, name: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    recorded = next(x for x in folder.read("metrics")["candidates"] if x["name"] == name)
    return {
        "classes": stored["dataset"]["classes"],
        "recorded": recorded["domains"],
        "provenance": {
            "run": folder.name,
            "step": recorded["step"],
            **recorded.get("facts", {}),
            "dataset": stored["dataset"],
            "training_version": stored["training_version"],
            "environment": folder.read("environment"),
        },
        "config": RunConfig.from_dict(stored).to_dict(),
        "task": stored["task"],
        "learner": stored.get("learner", "network"),
    }


def _check_one_input(members: Sequence[Mapping[str, Any]]) -> None:
    if len({digest(of_input(member["preprocessing"])) for member in members}) > 1:
        raise UserError(
            "These members take images of different sizes, and a model has one input. "
            "Pool studies of one image_size, or export one of them."
        )
