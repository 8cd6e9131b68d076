"""Export a network as an ONNX graph. torch's exporters raise many unrelated types of exception."""

import io
import logging
import warnings
from contextlib import redirect_stderr
from typing import Any

import torch
from torch import Tensor, nn


def export_to_onnx(network: nn.Module, example: Tensor, **options: Any) -> Any:
    """Export the network as an `onnx.ModelProto`, whose input shape may be dynamic."""
    # `dynamo` chooses torch's newer exporter, which is built on `torch.export`.
    program = _export_quietly(network, example, dynamo=True, verbose=False, **options)
    proto = program.model_proto
    for weight in program.model.graph.initializers.values():
        weight.const_value = None  # Free memory: the optimiser never releases its last graph.
    return proto


def trace_to_onnx(network: nn.Module, example: Tensor) -> bytes:
    """Export the network for this one shape, by torch's older exporter, which is 3 times faster."""
    file = io.BytesIO()
    _export_quietly(network, example, f=file, dynamo=False, opset_version=20)
    return file.getvalue()


def _export_quietly(network: nn.Module, example: Tensor, **options: Any) -> Any:
    """Call torch's exporter with its logs and warnings turned off."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            return torch.onnx.export(network, (example,), **options)
    finally:
        logging.disable(logging.NOTSET)
