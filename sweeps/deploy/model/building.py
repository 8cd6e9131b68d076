"""Building a model from a blend's fitted estimators, at the end of fitting. It needs no torch."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from benchmark.backbones.names import name_without_path
from benchmark.common.machine import processor_name
from benchmark.config import RunConfig
from benchmark.data.dataset import Dataset
from benchmark.estimators import KIND, Arrays
from benchmark.inputs.samples import Samples
from benchmark.inputs.tables.encoding import Encoding
from sweeps.deploy.inputs import site_reader_for
from sweeps.deploy.model.folder import READER, TRAINED, Weights
from sweeps.deploy.model.saved_model import Model


@dataclass(frozen=True)
class FittedEstimator:
    """An estimator that was fitted outside a sweep, as an ONNX graph."""

    name: str
    view: str  # the name of its encoding, such as "pooled" or "by site"
    encoding: Encoding  # how it standardises a row's numbers, and makes its categories one-hot
    graph: Arrays  # the ONNX bytes under "graph", and its outputs' classes under "classes"
    share: float  # its weight in the blend
    label_scale: Sequence[float]  # the fields of a numeric label's `LabelScale`


def build_blend(fits: Sequence[FittedEstimator], samples: Samples, dataset: Dataset) -> Model:
    """Return a model that averages these estimators. `StoredModel` explains the keys."""
    members = [
        {
            # "random" says that the member starts from no pretrained weights.
            "config": RunConfig(
                algorithm=fit.name, hparams={}, protocol=samples.protocol, weights_key="random"
            ).to_dict(),
            "task": {"n_classes": len(dataset.classes)},
            # This marks the member as an estimator, and not a network.
            "learner": KIND,
            "provenance": {"environment": {"device": "cpu", "hardware": processor_name()}},
            "preprocessing": {**samples.preprocessing, "encoding": fit.encoding},
            # Members with the same "encoder" share one encoding of the rows.
            "encoder": f"{fit.view}/",
            # The names of the member's tensors begin with this.
            "prefix": f"{index}/",
            "share": fit.share,
            # This is how a numeric label was standardised. It is empty for classes.
            "unit": fit.label_scale,
        }
        for index, fit in enumerate(fits)
    ]
    description = {
        "classes": dataset.classes,
        "preprocessing": samples.preprocessing,
        # Only a model from a single run has accuracies and losses here.
        "recorded": {},
        "provenance": {"dataset": dataset.identity, "selection": {"criterion": "blend"}},
        "members": members,
    }
    trained = {
        f"{index}/{key}": array
        for index, fit in enumerate(fits)
        for key, array in fit.graph.items()
    }
    # `TRAINED` and `READER` name files. The second holds the text encoder's weights, if any.
    reader = site_reader_for(samples).tensors_to_store()
    return model_without_local_paths(description, {TRAINED: trained, READER: reader})


def model_without_local_paths(description: dict[str, Any], weights: Weights) -> Model:
    """Return a model in whose description each local backbone's path is cut to its name."""
    text = json.dumps(description)
    members = description.get("members", [description])
    for name in {member["config"]["protocol"]["backbone"] for member in members} - {"mlp"}:
        text = text.replace(json.dumps(name)[1:-1], json.dumps(name_without_path(name))[1:-1])
    return Model(json.loads(text), {file: arrays for file, arrays in weights.items() if arrays})
