"""Images to embeddings: the function, and the quickest way to compute it for many."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from benchmark.backbones import Backbone
from benchmark.backbones.frozen_norm import fold_for_good
from benchmark.backbones.runtime import converted, runner
from benchmark.common.console import say
from benchmark.devices import side_by_side, without_tf32

_BATCH = 8
# Fewer pixels than these don't repay the seconds that converting a network takes.
_LEAST_PIXEL_BYTES = 256 * 224 * 224 * 3
# Converting holds several copies of the weights.
_MOST_WEIGHT_BYTES = 2**29
_OPSET = 23  # The first with attention as one operator.
_TOLERANCE = 1e-3


class Embedder(nn.Module):
    """uint8 [batch, height, width, 3] to embeddings, each with mean 0 and variance 1.

    Standardising each embedding by itself lets one learning rate suit every backbone, and fits
    nothing to the data, so nothing of the target can leak.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, precision: str = "fp32") -> None:
        super().__init__()
        self.network = backbone.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.bf16 = precision == "bf16"
        self.register_buffer("mean", 255 * torch.tensor(backbone.mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(backbone.std), persistent=False)
        self.eval()

    @torch.no_grad()
    def forward(self, pixels: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return self._embed(pixels)  # Splitting would fix the size of a traced batch.
        # One block for all batches, so that weights are rounded once.
        rounding = torch.autocast(self.mean.device.type, torch.bfloat16) if self.bf16 else None
        with without_tf32(), rounding or nullcontext():  # Without TF32, a cache serves any device.
            return torch.cat([self._embed(batch) for batch in pixels.split(_BATCH)])

    def _embed(self, pixels: Tensor) -> Tensor:
        images = (pixels.to(self.mean.device) - self.mean) / self.std
        embeddings = self.network(images.permute(0, 3, 1, 2)).float()
        return nn.functional.layer_norm(embeddings, embeddings.shape[1:])


class BulkEmbedder:
    """On a CPU each thread takes its own images, and fp32 goes to onnxruntime, which fuses layers.

    It takes the embedder over, and changes its weights.
    """

    def __init__(self, embedder: Embedder, size: int) -> None:
        fold_for_good(embedder)
        self.embedder, self.size = embedder, size

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """The way depends on these images' number alone, so no others can move their rounding."""
        if not self.embedder.mean.is_cpu:
            return self._by_torch(pixels)
        by_graph = self._by_graph if pixels.nbytes >= _LEAST_PIXEL_BYTES else None
        embed, size = (by_graph, 1) if by_graph else (self._by_torch, _BATCH)
        batches = np.split(pixels, range(size, len(pixels), size))
        return np.concatenate(list(side_by_side(embed, batches, "cpu")))

    def _by_torch(self, pixels: np.ndarray) -> np.ndarray:
        return self.embedder(torch.from_numpy(pixels)).cpu().numpy()

    @cached_property
    def _by_graph(self) -> Callable[[np.ndarray], np.ndarray] | None:
        embedder = self.embedder
        if embedder.bf16 or sum(x.nbytes for x in embedder.parameters()) > _MOST_WEIGHT_BYTES:
            return None
        shape = (2, 1, self.size, self.size, 3)
        example, trial = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        try:
            graph = converted(embedder, torch.from_numpy(example), opset_version=_OPSET)
            run = runner(graph.SerializeToString())
            np.testing.assert_allclose(run(trial), self._by_torch(trial), atol=_TOLERANCE)
        except Exception:  # A backbone can be any code, and torch runs what ONNX can't.
            say("This backbone doesn't convert to ONNX, so torch embeds, which may be slower.")
            return None
        return run
