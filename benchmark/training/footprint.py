"""The disk that runs and caches will take, worked out before anything is trained or fetched."""

from dataclasses import dataclass
from pathlib import Path

from benchmark.config import Execution, Protocol
from benchmark.data.dataset import Dataset
from benchmark.data.split import VALIDATION_SHARE
from benchmark.inputs import kind_of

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
    demands = kind_of(protocol).demands(dataset, cache_dir)
    backbone, caches = demands.trained, demands.cache_bytes
    width = backbone.n_features
    head = 4 * width * len(dataset.classes)
    weights = head + sum(tensor.nbytes for tensor in backbone.network.state_dict().values())
    snapshot = len(dataset) * (2 * width + _LABEL_BYTES_PER_SAMPLE)
    # The validation splits once, and one domain twice: as it is, and adapted.
    answered = len(dataset) * (VALIDATION_SHARE + 2 / len(dataset.domains))
    predictions = int(answered * (4 * len(dataset.classes) + _LABEL_BYTES_PER_SAMPLE))
    candidate = head + predictions + _SCORE_BYTES_PER_FEATURE * width
    candidate += execution.keep_snapshots * snapshot + execution.keep_weights * weights
    # Weights and Adam's two moments, twice while the new checkpoint replaces the old.
    return Footprint(
        _SMALL_FILES + candidate * len(protocol.candidate_steps()), 6 * weights, caches
    )
