"""Run ONNX graphs on the CPU with onnxruntime, which needs no torch."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

# At this severity level, onnxruntime logs only fatal errors.
_LOG_LEVEL_FATAL = 4


def onnx_runner(graph: bytes) -> Callable[[Any], np.ndarray]:
    """Return a function that runs an ONNX graph and returns its last output.

    The function takes one array, or a dict of arrays by input name. Each call uses one core, and
    several threads may call at once.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It sends usage data by default.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _LOG_LEVEL_FATAL
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    first_input_name = session.get_inputs()[0].name

    def run(batch: Any) -> np.ndarray:
        inputs = batch if isinstance(batch, dict) else {first_input_name: batch}
        return session.run(None, inputs)[-1]

    return run
