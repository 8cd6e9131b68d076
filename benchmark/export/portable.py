"""An export as one ONNX file, which needs neither shiftbed nor torch."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from benchmark.common.errors import UserError
from benchmark.export.folder import Export, of_input
from benchmark.export.loading import build_model

ONNX = "model.onnx"
_TOLERANCE = 1e-3
_LARGEST_FILE = 2**31


def require_onnx() -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UserError("--onnx needs three more packages: pip install onnx onnxscript onnxruntime")


def as_onnx(export: Export, samples: Sequence[Any] = ()) -> bytes:
    """Checked against the original, on the samples and on noise, in batches of other sizes."""
    import onnxruntime

    if (
        sum(x.nbytes for arrays in export.weights.values() for x in arrays.values())
        >= _LARGEST_FILE
    ):
        raise UserError(
            "One ONNX file holds under 2 GiB. Set fewer --members, or leave out --onnx."
        )
    export = Export(copy.deepcopy(export.description), export.weights)
    for member in export.members:
        member["config"]["protocol"]["precision"] = "fp32"
    model = build_model(export, "cpu", import_algorithm=True)
    feed = model.preprocessing
    noise, given = feed.noise(3), feed.arrays(samples, list(range(len(samples))), None)
    pixels = np.stack([*noise, *(each for _, each in given)])
    names = ", ".join(sorted({member["config"]["algorithm"] for member in export.members}))
    with torch.no_grad():
        expected, alone = (model.module(torch.from_numpy(x)).numpy() for x in (pixels, pixels[:1]))
    if np.abs(expected[:1] - alone).max() > _TOLERANCE:
        raise UserError(
            f"This model ({names}) answers for a sample by its whole batch, so a file that others "
            "feed would answer differently. Choose another algorithm, or leave out --onnx."
        )
    proto = _converted(
        model.module, torch.from_numpy(noise[:2]), feed.input_name, names
    ).model_proto
    shown = of_input(export.description["preprocessing"])
    for key, value in (("classes", model.classes), ("preprocessing", shown)):
        proto.metadata_props.add(key=key, value=json.dumps(value))
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with this machine's paths.
    content = proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for count in (1, len(pixels)):
        (found,) = session.run(None, {feed.input_name: pixels[:count]})
        if not (error := np.abs(found - expected[:count]).max()) <= _TOLERANCE:
            raise UserError(
                f"The ONNX form of this model ({names}) gives probabilities that differ from the "
                f"original's by {error:.2g}, so nothing was written. Leave out --onnx."
            )
    return content


def _converted(
    module: torch.nn.Module, example: torch.Tensor, input_name: str, names: str
) -> "torch.onnx.ONNXProgram":
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                module,
                (example,),
                input_names=[input_name],
                output_names=["probabilities"],
                dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
                dynamo=True,
                verbose=False,
            )
    except Exception as error:  # The exporter raises many unrelated types.
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"torch can't convert this model ({names}) to ONNX: {reason}. Leave out --onnx, and "
            "use shiftbed predict."
        ) from None
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    return program
