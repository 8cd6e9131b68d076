"""A model as one ONNX file, which needs neither shiftbed nor torch."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from benchmark.backbones.runtime import converted, runner
from benchmark.common.errors import UserError, reason_of
from benchmark.export.folder import of_input
from benchmark.export.model import Model

ONNX = "model.onnx"
_EXAMPLES, _TOLERANCE = 5, 1e-3
_LARGEST_FILE = 2**31


def as_onnx(model: Model, examples: Sequence[Any] = ()) -> bytes:
    """Of a model in fp32. Checked against it, on some examples and noise, in other batch sizes."""
    if sum(x.nbytes for arrays in model.weights.values() for x in arrays.values()) >= _LARGEST_FILE:
        raise UserError(
            "One ONNX file holds under 2 GiB. Set fewer --members, or leave out --onnx."
        )
    model = replace(model, device="cpu")
    samples = replace(model.samples, items=examples[:_EXAMPLES])
    noise, given = samples.noise(3), samples.arrays(list(range(len(samples))), None)
    pixels = np.stack([*noise, *(each for _, each in given)])
    names = ", ".join(sorted({member["config"]["algorithm"] for member in model.members}))
    with torch.no_grad():
        expected, alone = (model.module(torch.from_numpy(x)).numpy() for x in (pixels, pixels[:1]))
    if np.abs(expected[:1] - alone).max() > _TOLERANCE:
        raise UserError(
            f"This model ({names}) answers for a sample by its whole batch, so a file that others "
            "feed would answer differently. Choose another algorithm, or leave out --onnx."
        )
    try:
        proto = converted(
            model.module,
            torch.from_numpy(noise[:2]),
            input_names=[f"{samples.noun}s"],
            output_names=["probabilities"],
            dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
        )
    except Exception as error:
        reason = reason_of(error.__cause__ or error)
        raise UserError(
            f"torch can't convert this model ({names}) to ONNX: {reason}. Leave out --onnx, and "
            "use shiftbed predict."
        ) from None
    shown = of_input(model.description["preprocessing"])
    for key, value in (("classes", model.classes), ("preprocessing", shown)):
        proto.metadata_props.add(key=key, value=json.dumps(value))
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with this machine's paths.
    content = proto.SerializeToString()
    run = runner(content)
    for count in (1, len(pixels)):
        found = run(pixels[:count])
        if not (gap := np.abs(found - expected[:count]).max()) <= _TOLERANCE:
            raise UserError(
                f"The ONNX form of this model ({names}) gives probabilities that differ from the "
                f"original's by {gap:.2g}, so nothing was written. Leave out --onnx."
            )
    return content
