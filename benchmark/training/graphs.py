"""An estimator's ONNX graph as a module, so that it can stand beside networks."""

import zlib
from typing import Any

import torch
from torch import Tensor, nn

from benchmark.backbones.runtime import runner
from benchmark.common.labels import LEAST_PROBABILITY, is_number
from benchmark.training.weights import Arrays

STAND_IN = "shiftbed"  # the domain of the node that holds a graph's place in torch's export


class Graph(nn.Module):
    """It has no features."""

    placement: Tensor

    def __init__(self, weights: Arrays, n_outputs: int) -> None:
        super().__init__()
        self.weights, self.key = weights, zlib.crc32(weights["graph"].data)
        self._run = runner(weights["graph"].tobytes())
        self.register_buffer("placement", torch.eye(n_outputs)[weights["classes"].tolist()])

    def predict(self, x: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            about: dict[str, Any] = {
                "dtype": x.dtype,
                "shape": (x.shape[0], len(self.placement)),
                "version": 1,
            }
            found = torch.onnx.ops.symbolic(f"{STAND_IN}::Graph", (x,), {"key": self.key}, **about)
        else:
            found = torch.from_numpy(self._run(x.cpu().numpy())).float().to(x.device)
        if is_number(self.placement.shape[1]):
            return found
        return (found @ self.placement.to(x.device)).clamp(min=LEAST_PROBABILITY).log()

    def features_and_logits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x[:, :0], self.predict(x)
