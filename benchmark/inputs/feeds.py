"""Choose the feed for a protocol. A new kind of input is a subclass of `Feed`, and a case here."""

from pathlib import Path

from benchmark.config import TrainingProtocol
from benchmark.data.dataset import Dataset
from benchmark.inputs.embeddings import EmbeddingFeed
from benchmark.inputs.feed import Feed
from benchmark.inputs.pixels import PixelFeed


def feed_class(protocol: TrainingProtocol) -> type[Feed]:
    """Return the class that feeds the kind of input that the protocol names.

    Images reach a `frozen` backbone's probe as cached embeddings, and any other as pixels. For a
    table, a backbone other than "mlp" says how to read its columns of free text.
    """
    if not protocol.tabular:
        return EmbeddingFeed if protocol.frozen else PixelFeed
    # The import is here so that a sweep of images loads no code for tables.
    from benchmark.inputs.tables.feeds import RowFeed, TextFeed

    return RowFeed if protocol.backbone == "mlp" else TextFeed


def build_feed(protocol: TrainingProtocol, dataset: Dataset, cache_dir: Path) -> Feed:
    return feed_class(protocol)(protocol, dataset, cache_dir)
