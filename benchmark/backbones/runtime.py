"""Export a network as an ONNX graph, and run graphs on the CPU with onnxruntime."""

import io
import logging
import os
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor, nn

_ONLY_FATAL = 4


def export_to_onnx(network: "nn.Module", example: "Tensor", **options: Any) -> Any:
    """Export the network as an `onnx.ModelProto`, without logs or warnings.

    The exporter raises many unrelated types of exception.
    """
    import torch

    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            program = torch.onnx.export(network, (example,), dynamo=True, verbose=False, **options)
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    proto = program.model_proto
    for weight in program.model.graph.initializers.values():
        weight.const_value = None  # Free memory: the optimiser never releases its last graph.
    return proto


def onnx_runner(graph: bytes) -> Callable[[Any], np.ndarray]:
    """Return a function that runs an ONNX graph and returns its last output.

    The function takes one array, or a dict of arrays by input name. Each call uses one core, and
    several threads may call at once.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It sends usage data by default.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _ONLY_FATAL
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda batch: session.run(None, batch if isinstance(batch, dict) else {name: batch})[-1]
