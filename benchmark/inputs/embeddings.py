"""Each image embedded once by a frozen backbone, into a cache that every probe run shares."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor, nn

from benchmark.backbones import Backbone, build_backbone, weights_key
from benchmark.backbones.catalogue import is_repooled
from benchmark.common.console import progress_bar
from benchmark.common.errors import UserError
from benchmark.common.files import digest
from benchmark.data.cache import DECODING_VERSION, cache_images, cached_array, write_header
from benchmark.data.dataset import Dataset
from benchmark.devices import without_tf32
from benchmark.store.files import is_readable, read_json, write_json

_BATCH = 8
_ROWS_PER_PIECE = 512


class Embedder(nn.Module):
    """uint8 [batch, height, width, 3] to embeddings, each with mean 0 and variance 1.

    Standardising each embedding by itself lets one learning rate suit every backbone, and fits
    nothing to the data, so nothing of the target can leak.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.network = backbone.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("mean", 255 * torch.tensor(backbone.mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(backbone.std), persistent=False)
        self.eval()

    @torch.no_grad()
    def forward(self, pixels: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return self._embed(pixels)  # Splitting would fix the size of a traced batch.
        with without_tf32():  # So one cache serves every device.
            return torch.cat([self._embed(batch) for batch in pixels.split(_BATCH)])

    def _embed(self, pixels: Tensor) -> Tensor:
        images = (pixels.to(self.mean.device) - self.mean) / self.std
        embeddings = self.network(images.permute(0, 3, 1, 2))
        return nn.functional.layer_norm(embeddings, embeddings.shape[1:])


def frozen_backbone(name: str, weights: str, size: int) -> Backbone:
    """Random weights are seeded, so that an export can make them again."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return build_backbone(name, weights, (3, size, size))


@dataclass(frozen=True)
class EmbeddingCache:
    vectors: np.ndarray  # float32 [sample, width]
    weights_id: str


def embedding_path(dataset: Dataset, name: str, weights: str, size: int, cache_dir: Path) -> Path:
    recipe = [dataset.images_digest, name, weights_key(weights), size, DECODING_VERSION]
    return cache_dir / "embeddings" / f"{digest(recipe)}.npy"


def cache_embeddings(
    dataset: Dataset, name: str, weights: str, size: int, cache_dir: Path, device: str
) -> EmbeddingCache:
    path = embedding_path(dataset, name, weights, size, cache_dir)
    notes_path, pieces = path.with_suffix(".json"), path.with_suffix(".pieces")

    def embed_all(file: BinaryIO) -> None:
        backbone = frozen_backbone(name, weights, size)
        pixels = cache_images(dataset, size, cache_dir).pixels
        embedder = Embedder(backbone).to(device)
        write_header(file, np.float32, (len(dataset), backbone.n_features))
        with progress_bar(len(dataset), "Embedding", "image") as progress:
            for start, stop in _pieces(dataset):
                # Pieces are kept until the end, so that an interruption loses only one.
                piece = pieces / f"{start}-{stop}.npy"
                file.write(cached_array(piece, partial(_embed, embedder, pixels[start:stop])).data)
                progress.update(stop - start)
        write_json(notes_path, {"weights_id": backbone.weights_id, "is_checked": True})

    def has_notes() -> bool:
        if not is_readable(notes_path):
            return False
        return "is_checked" in read_json(notes_path) or not _was_pooled_wrongly(name, size)

    vectors = cached_array(path, embed_all, has_notes)
    shutil.rmtree(pieces, ignore_errors=True)
    return EmbeddingCache(vectors, read_json(notes_path)["weights_id"])


@cache
def _was_pooled_wrongly(name: str, size: int) -> bool:
    """By the first release, under the same key."""
    with torch.random.fork_rng(devices=[]), suppress(UserError):  # Its config may be out of reach.
        return is_repooled(name, size)
    return False


def _pieces(dataset: Dataset) -> list[tuple[int, int]]:
    """No batch spans two domains, so not even rounding carries the target into a source."""
    spans = [dataset.rows_of(domain) for domain in range(len(dataset.domains))]
    return [
        (start, min(start + _ROWS_PER_PIECE, int(rows[-1]) + 1))
        for rows in spans
        for start in range(rows[0], rows[-1] + 1, _ROWS_PER_PIECE)
    ]


def _embed(embedder: Embedder, pixels: np.ndarray, file: BinaryIO) -> None:
    np.save(file, embedder(torch.from_numpy(pixels)).cpu().numpy())
