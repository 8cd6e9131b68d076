"""From a data set's samples to what an algorithm takes, for each kind of input."""

from benchmark.config import Protocol
from benchmark.inputs.kind import InputKind, Inputs
from benchmark.inputs.pixels import Pixels
from benchmark.inputs.probe import Embeddings
from benchmark.inputs.rows import Rows

__all__ = ["InputKind", "Inputs", "kind_of"]


def kind_of(protocol: Protocol) -> InputKind:
    if protocol.tabular:
        return Rows(protocol)
    return Embeddings(protocol) if protocol.frozen else Pixels(protocol)
