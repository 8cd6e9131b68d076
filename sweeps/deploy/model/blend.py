"""Predicting with a table's model whose members are all estimators. It needs no torch."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmark.backbones.runtime import onnx_runner
from benchmark.common.label_types import MIN_PROBABILITY
from benchmark.common.machine import usable_cores
from benchmark.common.numeric_labels import LabelScale
from benchmark.inputs.samples import Samples
from benchmark.inputs.tables.encoding import encode, encoded_width
from benchmark.inputs.tables.rows import Rows
from sweeps.deploy.model.stored import CLUSTERS_PREFIX, StoredModel

Run = Callable[[np.ndarray], np.ndarray]
_VALUES_AT_ONCE = 2**21
_MANY_ROWS = 50_000  # Fewer don't repay loading the kernel for trees.
_ROWS_TO_COMPARE = 200


@dataclass(frozen=True)
class _EstimatorGraph:
    """One member of a blend, as an ONNX graph."""

    graph: bytes
    run: Run
    classes: np.ndarray  # These are the classes of its output's columns.
    encoder: str
    share: float
    label_scale: LabelScale | None


class BlendPredictor:
    """Gives [row, class] probabilities, or a [row, 1] number, on the CPU."""

    def __init__(self, model: StoredModel) -> None:
        self._model = model
        self._encodings = {}
        self._members = []
        for member, share in zip(model.members, model.shares, strict=True):
            trained, encoder = model.trained_tensors(member), member.get("encoder", "")
            self._encodings[encoder] = member["preprocessing"]["encoding"]
            graph = trained["graph"].tobytes()
            scale = LabelScale(*member["unit"]) if member.get("unit") else None
            self._members.append(
                _EstimatorGraph(
                    graph, onnx_runner(graph), trained["classes"], encoder, share, scale
                )
            )

    def outputs(self, site: Samples, *_: Any) -> np.ndarray:
        """Return the outputs for a site's rows. Each core takes its own batches."""
        assert isinstance(site, Rows)
        result = np.empty((len(site), len(self._model.classes)))
        if not len(site):
            return result
        width = site.vectors(slice(1)).shape[1]  # Texts are embedded now, once and with every core.
        widest = max(width, result.shape[1], *map(encoded_width, self._encodings.values()))
        batch_size = max(_VALUES_AT_ONCE // widest, 1)
        members = self._members_for_many_rows if len(site) >= _MANY_ROWS else self._members
        predict = partial(self._mix, members)

        def answer(start: int) -> None:
            rows = slice(start, start + batch_size)
            result[rows] = predict(site.vectors(rows))

        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(answer, range(0, len(site), batch_size)))
        result[~site.has_values] = np.nan
        return result

    def outputs_of_vectors(self, vectors: np.ndarray) -> np.ndarray:
        return self._mix(self._members, vectors)

    @cached_property
    def _members_for_many_rows(self) -> list[_EstimatorGraph]:
        """The same members, which are slower to build and quicker for each row."""
        widths = {name: encoded_width(each) for name, each in self._encodings.items()}
        return [
            replace(member, run=bulk_runner(member.graph, member.run, widths[member.encoder]))
            for member in self._members
        ]

    def _mix(self, members: Sequence[_EstimatorGraph], vectors: np.ndarray) -> np.ndarray:
        """Return the members' weighted mean, adapted and calibrated. Threads may share this."""
        inputs = {name: encode(each, vectors) for name, each in self._encodings.items()}
        # Classes come first, since numpy is slow to sum over a short last axis.
        mean = np.zeros((len(self._model.classes), len(vectors)))
        for member in members:
            outputs = np.zeros_like(mean)
            outputs[member.classes] = member.run(inputs[member.encoder]).T
            if member.label_scale:
                mean += member.share * member.label_scale.inverse_transform(outputs)
            else:
                probabilities = outputs.clip(MIN_PROBABILITY)
                mean += member.share * (probabilities / probabilities.sum(0))
        inverse_temperature, bounds = self._model.calibration
        cluster_encoding = self._model.description.get("clusters")
        if bounds:
            return mean.T.clip(bounds[0], bounds[1])
        if not cluster_encoding and inverse_temperature == 1:
            return mean.T
        logits = np.log(mean.clip(MIN_PROBABILITY))
        if cluster_encoding:
            weight, bias = self._model.adapted_head(CLUSTERS_PREFIX)
            logits += (encode(cluster_encoding, vectors) @ weight.T + bias).T
        powers = np.exp(inverse_temperature * (logits - logits.max(0)))
        return (powers / powers.sum(0)).T


def bulk_runner(graph: bytes, run: Run, width: int) -> Run:
    """Return our kernel for trees if it answers for this graph as `run` does, or else `run`."""
    from sweeps.deploy.model.trees import Trees  # Late, as it loads numba.

    if not (trees := Trees.of(graph)):
        return run
    x = np.random.default_rng(0).normal(size=(_ROWS_TO_COMPARE, width)).astype(np.float32)
    ours, theirs = trees(x), run(x)
    return trees if ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-5) else run
