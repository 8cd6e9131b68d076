"""What `Network` does, for a table's model whose members are all estimators. It needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from benchmark.common.labels import LEAST_PROBABILITY, LabelScale
from benchmark.estimators.graphs import Run, bulk_runner
from benchmark.inputs.encoding import Encoding, encoded, encoded_width


@dataclass(frozen=True)
class Part:
    graph: bytes
    run: Run
    classes: np.ndarray  # that its outputs are of
    encoder: str
    share: float
    unit: Sequence[float]  # the `LabelScale` of a label that is a number


@dataclass(frozen=True)
class Blend:
    """From a table's vectors to [row, class] or [row, 1]. Several threads may call it at once."""

    encodings: Mapping[str, Encoding]
    parts: Sequence[Part]
    n_outputs: int
    clusters: tuple[Encoding, np.ndarray, np.ndarray] | None  # with a weight and a bias
    sharpness: float
    bounds: Sequence[float]  # of a label that is a number, if they are known

    @property
    def width(self) -> int:
        """Of the widest encoded row."""
        return max(map(encoded_width, self.encodings.values()))

    @cached_property
    def in_bulk(self) -> "Blend":
        """Slower to make, and quicker for each row."""
        widths = {name: encoded_width(each) for name, each in self.encodings.items()}
        parts = [replace(x, run=bulk_runner(x.graph, x.run, widths[x.encoder])) for x in self.parts]
        return replace(self, parts=parts)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        inputs = {name: encoded(each, values) for name, each in self.encodings.items()}
        # Classes come first, since numpy is slow to sum over a short last axis.
        mean = np.zeros((self.n_outputs, len(values)))
        for part in self.parts:
            own = np.zeros_like(mean)
            own[part.classes] = part.run(inputs[part.encoder]).T
            own = LabelScale(*part.unit).inverse_transform(own) if part.unit else _shares(own)
            mean += part.share * own
        if self.bounds:
            return mean.T.clip(self.bounds[0], self.bounds[1])
        if self.clusters is None and self.sharpness == 1:
            return mean.T
        logits = np.log(mean.clip(LEAST_PROBABILITY))
        if self.clusters:
            encoding, weight, bias = self.clusters
            logits += (encoded(encoding, values) @ weight.T + bias).T
        powers = np.exp(self.sharpness * (logits - logits.max(0)))
        return (powers / powers.sum(0)).T


def _shares(probabilities: np.ndarray) -> np.ndarray:
    return (floored := probabilities.clip(LEAST_PROBABILITY)) / floored.sum(0)
