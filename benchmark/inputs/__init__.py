"""The kinds of input. A new one is a subclass of `Samples`, and an entry in `samples_of`."""

from benchmark.config import Protocol
from benchmark.inputs.rows import Rows
from benchmark.inputs.samples import Samples
from benchmark.inputs.texts import Texts


def samples_of(protocol: Protocol) -> Samples:
    if protocol.tabular:
        return Rows(protocol) if protocol.backbone == "mlp" else Texts(protocol)
    from benchmark.inputs.embeddings import Embeddings  # Late, as a table may need no torch.
    from benchmark.inputs.pixels import Pixels

    return Embeddings(protocol) if protocol.frozen else Pixels(protocol)
