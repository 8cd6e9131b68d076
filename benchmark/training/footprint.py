"""The disk that runs and caches will take, worked out before anything is trained or fetched."""

from dataclasses import dataclass
from pathlib import Path

from benchmark.backbones import build_backbone
from benchmark.config import Execution, Protocol
from benchmark.data.cache import image_cache_path, open_array
from benchmark.data.dataset import Dataset
from benchmark.inputs import uses_own_pixels
from benchmark.inputs.embeddings import embedding_path

# Configs, metrics, the log and the folders themselves, in whole disk blocks.
_SMALL_FILES = 64 * 1024
_SCORE_BYTES_PER_FEATURE = 32
_LABEL_BYTES_PER_SAMPLE = 7


@dataclass(frozen=True)
class Footprint:
    run: int  # a finished run
    checkpoint: int  # beside it, while it runs
    caches: int  # still to be filled


def footprint(
    dataset: Dataset, protocol: Protocol, execution: Execution, cache_dir: Path
) -> Footprint:
    size, name, caches = protocol.image_size, protocol.backbone, 0
    shape: tuple[int, ...] = (3, size, size)
    images_missing = (
        len(dataset) * 3 * size**2 * (not image_cache_path(dataset, size, cache_dir).exists())
    )
    if protocol.frozen:
        vectors = open_array(embedding_path(dataset, name, protocol.weights, size, cache_dir))
        if vectors is None:
            shape = (build_backbone(name, "random", shape, protocol.hidden).n_features,)
            caches = images_missing + 2 * 4 * len(dataset) * shape[0]  # in pieces, then whole
        else:
            shape = vectors.shape[1:]
        name = "mlp"
    elif dataset.pixels is not None and uses_own_pixels(dataset, protocol):
        shape = (dataset.pixels.shape[-1], size, size)
    else:
        caches = images_missing
    backbone = build_backbone(name, "random", shape, protocol.hidden)
    width = backbone.n_features
    head = 4 * width * len(dataset.classes)
    weights = head + sum(tensor.nbytes for tensor in backbone.network.state_dict().values())
    snapshot = len(dataset) * (2 * width + _LABEL_BYTES_PER_SAMPLE)
    candidate = head + _SCORE_BYTES_PER_FEATURE * width
    candidate += execution.keep_snapshots * snapshot + execution.keep_weights * weights
    # Weights and Adam's two moments, twice while the new checkpoint replaces the old.
    return Footprint(
        _SMALL_FILES + candidate * len(protocol.candidate_steps()), 6 * weights, caches
    )
