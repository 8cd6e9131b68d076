"""Building a model from a sweep's stored candidates, for `export` or a deploy of networks.

The model's *description* is what model.json stores. A member's *encoder* is the fixed step that
turns a sample into its input, such as a normalisation or a frozen backbone.
"""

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

    A share is a weight in the mean of the outputs. `provenance` says how they were chosen.
    `weights_file` has a probe's frozen weights, if it was swept with such a file.
    """
    members: list[dict[str, Any]] = []
    # These are the tensors of the members, of their encoders, and of a site reader's text encoder.
    trained_tensors: dict[str, np.ndarray] = {}
    frozen_tensors: dict[str, np.ndarray] = {}
    reader_tensors: Mapping[str, np.ndarray] = {}
    encoders: dict[str, dict[str, Any]] = {}  # each encoder's entries in a description

    def prefix(index: int) -> str:
        """Return the prefix of the tensors' names of the member or encoder with this index."""
        return f"{index}/" if len(candidates) > 1 else ""

    for folder, name, share in candidates:
        run_config, arrays = standalone_candidate(folder, name)
        environment = folder.read("environment")
        # The runs of a study share an encoder, unless each fitted one to its own rows.
        # Only a table's run has an "encoding", which standardises and one-hot encodes its rows.
        encoder_key = digest([str(folder.path.parent), run_config.get("encoding")])
        if encoder_key not in encoders:
            protocol = RunConfig.from_dict(run_config).protocol
            exporter = exporter_for(protocol)
            if weights_file and not exporter.needs_weights_file:
                raise UserError("This run needs no file of frozen weights. Leave out --weights.")
            preprocessing, tensors = exporter.export(run_config, environment, weights_file)
            template = samples_class(protocol)(protocol, preprocessing)
            reader_tensors = reader_tensors or site_reader_for(template).tensors_to_store()
            frozen_tensors |= {
                prefix(len(encoders)) + key: each.numpy() for key, each in tensors.items()
            }
            encoders[encoder_key] = {
                "encoder": prefix(len(encoders)),
                "preprocessing": preprocessing,
                "architecture": exporter.architecture(environment),
            }
        trained_tensors |= {prefix(len(members)) + key: each for key, each in arrays.items()}
        membership = {"prefix": prefix(len(members)), "share": float(share)}
        members.append(
            {**_describe_candidate(folder, name, run_config), **encoders[encoder_key], **membership}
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
        description, {TRAINED: trained_tensors, FROZEN: frozen_tensors, READER: reader_tensors}
    )


def _describe_candidate(folder: RunFolder, name: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a member's description that come from its run.

    `stored` is the run's config.json.
    """
    recorded = next(
        candidate for candidate in folder.read("metrics")["candidates"] if candidate["name"] == name
    )
    return {
        "classes": stored["dataset"]["classes"],
        # These are the scores that the run logged on each domain.
        "recorded": recorded["domains"],
        "provenance": {
            "run": folder.name,
            "step": recorded["step"],
            # "facts" are a learner's extra columns of the candidate table, such as a soup's
            # members.
            **recorded.get("facts", {}),
            "dataset": stored["dataset"],
            "training_version": stored["training_version"],
            "environment": folder.read("environment"),
        },
        "config": RunConfig.from_dict(stored).to_dict(),
        "task": stored["task"],  # the problem's sizes, such as the input's shape
        "learner": stored.get("learner", "network"),  # or "estimator"
        "unit": stored.get("unit", []),  # the `LabelScale` that standardised a numeric label
    }


def _check_same_input(members: Sequence[Mapping[str, Any]]) -> None:
    if len({digest(input_preprocessing(member["preprocessing"])) for member in members}) > 1:
        raise UserError(
            "These members take images of different sizes, and a model has one input. "
            "Pool studies of one image_size, or export one of them."
        )
