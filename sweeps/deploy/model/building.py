"""Building a model from the candidates of runs, or from fitted estimators."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.common.errors import UserError
from benchmark.common.files import digest
from benchmark.common.machine import processor_name
from benchmark.config import RunConfig
from benchmark.data.dataset import Dataset
from benchmark.estimators import KIND, Arrays
from benchmark.inputs import samples_of
from benchmark.inputs.samples import Samples
from benchmark.inputs.tables.encoding import Encoding
from benchmark.store.runs import RunFolder
from sweeps.deploy.model.folder import FROZEN, READER, TRAINED, Weights, input_preprocessing
from sweeps.deploy.model.saved_model import Model


def build_model_from_runs(
    candidates: Sequence[tuple[RunFolder, str, float]],
    provenance: Mapping[str, Any],
    weights_file: Path | None = None,
) -> Model:
    """Return a model of these candidates, each given as its run, its name and its share.

    `weights_file` has a probe's frozen weights, if it was swept with such a file.
    """
    from benchmark.backbones.catalogue import architecture_of  # Late, as a blend needs no torch.
    from benchmark.training import standalone_candidate

    members: list[dict[str, Any]] = []
    trained: dict[str, np.ndarray] = {}
    frozen: dict[str, np.ndarray] = {}
    reader: Mapping[str, np.ndarray] = {}
    shared: dict[str, dict[str, Any]] = {}  # by encoder

    def prefix(index: int) -> str:
        return f"{index}/" if len(candidates) > 1 else ""

    for folder, name, share in candidates:
        (stored, arrays), environment = (
            standalone_candidate(folder, name),
            folder.read("environment"),
        )
        # A study's runs have one, but for what each fits to its own rows.
        if (encoder := digest([str(folder.path.parent), stored.get("encoding")])) not in shared:
            protocol = RunConfig.from_dict(stored).protocol
            if weights_file and not samples_of(protocol).needs_weights_file:
                raise UserError("This run needs no file of frozen weights. Leave out --weights.")
            preprocessing, tensors = samples_of(protocol).export(stored, environment, weights_file)
            reader = reader or replace(samples_of(protocol), preprocessing=preprocessing).reader()
            frozen |= {prefix(len(shared)) + key: each.numpy() for key, each in tensors.items()}
            shared[encoder] = {
                "encoder": prefix(len(shared)),
                "preprocessing": preprocessing,
                "architecture": {}
                if protocol.tabular
                else architecture_of(protocol.backbone, environment["weights_id"]),
            }
        trained |= {prefix(len(members)) + key: each for key, each in arrays.items()}
        own = {"prefix": prefix(len(members)), "share": float(share)}
        members.append({**_describe_candidate(folder, name, stored), **shared[encoder], **own})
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
    return _model_without_local_paths(
        description, {TRAINED: trained, FROZEN: frozen, READER: reader}
    )


@dataclass(frozen=True)
class FittedEstimator:
    """Holds an estimator that was fitted outside a sweep, as an ONNX graph."""

    name: str
    view: str
    encoding: Encoding
    graph: Arrays
    share: float
    unit: Sequence[float]  # the `LabelScale` of a label that is a number


def build_blend(fits: Sequence[FittedEstimator], samples: Samples, dataset: Dataset) -> Model:
    members = [
        {
            "config": RunConfig(
                algorithm=fit.name, hparams={}, protocol=samples.protocol, weights_key="random"
            ).to_dict(),
            "task": {"n_classes": len(dataset.classes)},
            "learner": KIND,
            "provenance": {"environment": {"device": "cpu", "hardware": processor_name()}},
            "preprocessing": {**samples.preprocessing, "encoding": fit.encoding},
            "encoder": f"{fit.view}/",
            "prefix": f"{index}/",
            "share": fit.share,
            "unit": fit.unit,
        }
        for index, fit in enumerate(fits)
    ]
    description = {
        "classes": dataset.classes,
        "preprocessing": samples.preprocessing,
        "recorded": {},
        "provenance": {"dataset": dataset.identity, "selection": {"criterion": "blend"}},
        "members": members,
    }
    trained = {f"{at}/{key}": x for at, fit in enumerate(fits) for key, x in fit.graph.items()}
    return _model_without_local_paths(description, {TRAINED: trained, READER: samples.reader()})


def _model_without_local_paths(description: dict[str, Any], weights: Weights) -> Model:
    text, members = json.dumps(description), description.get("members", [description])
    for name in {member["config"]["protocol"]["backbone"] for member in members} - {"mlp"}:
        from benchmark.backbones.catalogue import name_without_path

        text = text.replace(json.dumps(name)[1:-1], json.dumps(name_without_path(name))[1:-1])
    return Model(json.loads(text), {file: arrays for file, arrays in weights.items() if arrays})


def _describe_candidate(folder: RunFolder, name: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a member's description that come from its run."""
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
        "unit": stored.get("unit", []),
    }


def _check_one_input(members: Sequence[Mapping[str, Any]]) -> None:
    if len({digest(input_preprocessing(member["preprocessing"])) for member in members}) > 1:
        raise UserError(
            "These members take images of different sizes, and a model has one input. "
            "Pool studies of one image_size, or export one of them."
        )
