"""The kinds of input. A new one is a subclass of `Samples`, and an entry in `samples_of`."""

from benchmark.config import Protocol
from benchmark.inputs.samples import Samples


def samples_of(protocol: Protocol) -> Samples:
    """Return an empty `Samples` of the protocol's kind.

    Each kind is imported here, so that tables load no torch, and images no code for tables.
    """
    if protocol.tabular:
        from benchmark.inputs.tables.rows import Rows
        from benchmark.inputs.tables.texts import Texts

        return Rows(protocol) if protocol.backbone == "mlp" else Texts(protocol)
    from benchmark.inputs.embeddings import Embeddings
    from benchmark.inputs.pixels import Pixels

    return Embeddings(protocol) if protocol.frozen else Pixels(protocol)
