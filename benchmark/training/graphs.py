"""Wrap an estimator's ONNX graph as a torch module, so that it can be used like a network."""

import zlib
from typing import Any

import torch
from torch import Tensor, nn

from benchmark.backbones.runtime import onnx_runner
from benchmark.common.label_types import MIN_PROBABILITY, LabelType
from benchmark.training.weights import Arrays

# torch can't export a graph that onnxruntime runs, so it writes a placeholder node, which is later
# replaced by the graph. That node is in this ONNX *domain*, which is a namespace of operators.
PLACEHOLDER_DOMAIN = "shiftbed"


class OnnxModule(nn.Module):
    """An estimator's ONNX graph as a module. It gives predictions, and no features.

    `weights` has two arrays: "graph" holds the ONNX file's bytes, and "classes" the index of the
    class that each of its outputs stands for.
    """

    placement: Tensor  # one-hot, [the graph's outputs, all classes]

    def __init__(self, weights: Arrays, label_type: LabelType) -> None:
        super().__init__()
        self.label_type = label_type
        self.weights = weights
        # An export finds the graph that belongs to a placeholder node by this checksum.
        self.key = zlib.crc32(weights["graph"].data)
        self._run = onnx_runner(weights["graph"].tobytes())
        # This matrix puts the classes that the estimator saw in their places among all classes.
        placement = torch.eye(label_type.n_outputs)[weights["classes"].tolist()]
        self.register_buffer("placement", placement)

    def predict(self, x: Tensor) -> Tensor:
        """Return log-probabilities of all classes, or the predicted number."""
        if torch.onnx.is_in_onnx_export():
            output_spec: dict[str, Any] = {
                "dtype": x.dtype,
                "shape": (x.shape[0], len(self.placement)),
                "version": 1,
            }
            outputs = torch.onnx.ops.symbolic(
                f"{PLACEHOLDER_DOMAIN}::Graph", (x,), {"key": self.key}, **output_spec
            )
        else:
            outputs = torch.from_numpy(self._run(x.cpu().numpy())).float().to(x.device)
        if not self.label_type.has_classes:
            return outputs
        return (outputs @ self.placement.to(x.device)).clamp(min=MIN_PROBABILITY).log()

    def features_and_logits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return features of width 0, and the predictions."""
        return x[:, :0], self.predict(x)
