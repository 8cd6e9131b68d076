"""The kinds of input. A new one is a subclass of `Samples`, and an entry in `samples_of`."""

from benchmark.config import Protocol
from benchmark.inputs.embeddings import Embeddings
from benchmark.inputs.pixels import Pixels
from benchmark.inputs.rows import Rows
from benchmark.inputs.samples import Samples


def samples_of(protocol: Protocol) -> Samples:
    kind = Rows if protocol.tabular else Embeddings if protocol.frozen else Pixels
    return kind(protocol)
