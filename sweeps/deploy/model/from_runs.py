"""Building a model from a sweep's stored candidates, for `export` or a deploy of networks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.common.errors import UserError
from benchmark.common.files import digest
from benchmark.config import RunConfig
from benchmark.inputs import samples_class
from benchmark.store.runs import RunFolder
from benchmark.training.learners import standalone_candidate
from sweeps.deploy.inputs import site_reader_for
from sweeps.deploy.inputs.exporters import exporter_for
from sweeps.deploy.model.building import model_without_local_paths
from sweeps.deploy.model.folder import FROZEN, READER, TRAINED, input_preprocessing
from sweeps.deploy.model.saved_model import Model


def build_model_from_runs(
    candidates: Sequence[tuple[RunFolder, str, float]],
    provenance: Mapping[str, Any],
    weights_file: Path | None = None,
) -> Model:
    """Return a model of these candidates, each given as its run, its name and its share.

    `weights_file` has a probe's frozen weights, if it was swept with such a file.
    """
    members: list[dict[str, Any]] = []
    trained: dict[str, np.ndarray] = {}
    frozen: dict[str, np.ndarray] = {}
    reader: Mapping[str, np.ndarray] = {}
    encoders: dict[str, dict[str, Any]] = {}  # each encoder's entries in a description

    def prefix(index: int) -> str:
        return f"{index}/" if len(candidates) > 1 else ""

    for folder, name, share in candidates:
        stored, arrays = standalone_candidate(folder, name)
        environment = folder.read("environment")
        # The runs of a study share an encoder, unless each fitted one to its own rows.
        encoder = digest([str(folder.path.parent), stored.get("encoding")])
        if encoder not in encoders:
            protocol = RunConfig.from_dict(stored).protocol
            exporter = exporter_for(protocol)
            if weights_file and not exporter.needs_weights_file:
                raise UserError("This run needs no file of frozen weights. Leave out --weights.")
            preprocessing, tensors = exporter.export(stored, environment, weights_file)
            template = samples_class(protocol)(protocol, preprocessing)
            reader = reader or site_reader_for(template).tensors_to_store()
            frozen |= {prefix(len(encoders)) + key: each.numpy() for key, each in tensors.items()}
            encoders[encoder] = {
                "encoder": prefix(len(encoders)),
                "preprocessing": preprocessing,
                "architecture": exporter.architecture(environment),
            }
        trained |= {prefix(len(members)) + key: each for key, each in arrays.items()}
        membership = {"prefix": prefix(len(members)), "share": float(share)}
        members.append(
            {**_describe_candidate(folder, name, stored), **encoders[encoder], **membership}
        )
    _check_same_input(members)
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
    return model_without_local_paths(
        description, {TRAINED: trained, FROZEN: frozen, READER: reader}
    )


def _describe_candidate(folder: RunFolder, name: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a member's description that come from its run."""
    recorded = next(
        candidate for candidate in folder.read("metrics")["candidates"] if candidate["name"] == name
    )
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
        "unit": stored.get("unit", []),
    }


def _check_same_input(members: Sequence[Mapping[str, Any]]) -> None:
    if len({digest(input_preprocessing(member["preprocessing"])) for member in members}) > 1:
        raise UserError(
            "These members take images of different sizes, and a model has one input. "
            "Pool studies of one image_size, or export one of them."
        )
