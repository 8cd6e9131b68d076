"""The kinds of input: images, a table's rows, and a table with free text.

Each kind has a `Samples` class, which holds inputs and needs no torch, and a `Feed` class, which
gives them to a learner. `samples_class` here and `feeds.feed_class` choose them.

The *protocol* holds the training settings that all runs of a sweep share, such as the backbone.
"""

from benchmark.config import TrainingProtocol
from benchmark.inputs.images import Images
from benchmark.inputs.samples import Samples


def samples_class(protocol: TrainingProtocol) -> type[Samples]:
    """Return the class that holds the kind of input that the protocol names."""
    if not protocol.tabular:
        return Images
    # The import is here so that a sweep of images loads no code for tables.
    from benchmark.inputs.tables.rows import Rows
    from benchmark.inputs.tables.texts import Texts

    # A table's backbone is "mlp" unless it has free text. It is then a text encoder, or "tfidf".
    return Rows if protocol.backbone == "mlp" else Texts
