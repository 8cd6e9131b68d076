"""Each image embedded once by a frozen backbone, into a cache that every probe run shares."""

import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch

from benchmark.backbones import Backbone, build_backbone, weights_key
from benchmark.backbones.catalogue import folder_key
from benchmark.backbones.dino import as_dino
from benchmark.backbones.frozen_norm import fold_for_good
from benchmark.common.console import progress_bar
from benchmark.common.files import digest
from benchmark.config import Protocol
from benchmark.data.cache import DECODING_VERSION, cache_images, cached_array, write_header
from benchmark.data.dataset import Dataset
from benchmark.inputs.embedder import BulkEmbedder, Embedder
from benchmark.store.files import is_readable, read_json, write_json

_ROWS_PER_PIECE = 512


def frozen_backbone(name: str, weights: str, size: int) -> Backbone:
    """Random weights are seeded, so that an export can make them again."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        backbone = build_backbone(name, weights, (3, size, size))
        return replace(backbone, network=as_dino(backbone.network) or backbone.network)


@dataclass(frozen=True)
class EmbeddingCache:
    vectors: np.ndarray  # float32 [sample, width]
    weights_id: str


def embedding_path(dataset: Dataset, protocol: Protocol, cache_dir: Path) -> Path:
    weights, size = weights_key(protocol.weights), protocol.image_size
    recipe = [dataset.images_digest, protocol.backbone, weights, size, DECODING_VERSION]
    if protocol.embedding_precision == "bf16":
        recipe.append("bf16")
    recipe += filter(None, [folder_key(protocol.backbone)])
    return cache_dir / "embeddings" / f"{digest(recipe)}.npy"


def cache_embeddings(
    dataset: Dataset, protocol: Protocol, cache_dir: Path, device: str
) -> EmbeddingCache:
    name, size = protocol.backbone, protocol.image_size
    path = embedding_path(dataset, protocol, cache_dir)
    notes_path, pieces = path.with_suffix(".json"), path.with_suffix(".pieces")

    def embed_all(file: BinaryIO) -> None:
        backbone = frozen_backbone(name, protocol.weights, size)
        fold_for_good(backbone.network)
        cache_images(dataset, size, cache_dir)
        embed = BulkEmbedder(Embedder(backbone, protocol.embedding_precision).to(device), size)

        def fill(rows: slice, piece: BinaryIO) -> None:
            # Mapped anew, so that the pixels of earlier pieces leave this process's memory.
            np.save(piece, embed(cache_images(dataset, size, cache_dir).pixels[rows]))

        write_header(file, np.float32, (len(dataset), backbone.n_features))
        with progress_bar(len(dataset), "Embedding", "image") as progress:
            for start, stop in _pieces(dataset):
                # Pieces are kept until the end, so that an interruption loses only one.
                piece = pieces / f"{start}-{stop}.npy"
                file.write(cached_array(piece, partial(fill, slice(start, stop))).data)
                progress.update(stop - start)
        write_json(notes_path, {"weights_id": backbone.weights_id, "is_checked": True})

    def has_notes() -> bool:
        return is_readable(notes_path) and "is_checked" in read_json(notes_path)

    vectors = cached_array(path, embed_all, has_notes)
    shutil.rmtree(pieces, ignore_errors=True)
    return EmbeddingCache(vectors, read_json(notes_path)["weights_id"])


def _pieces(dataset: Dataset) -> list[tuple[int, int]]:
    """No batch spans two domains, so not even rounding carries the target into a source."""
    spans = [dataset.rows_of(domain) for domain in range(len(dataset.domains))]
    return [
        (start, min(start + _ROWS_PER_PIECE, int(rows[-1]) + 1))
        for rows in spans
        for start in range(rows[0], rows[-1] + 1, _ROWS_PER_PIECE)
    ]
