"""The trees of an ONNX graph, run by a kernel that is several times as quick as onnxruntime.

That walks one row at a time, and waits at every branch that the processor guesses wrongly. Here
each node splits the list of all the rows that reach it, in a loop without branches.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx
from numpy import uint64

from benchmark.common.compiling import jit

_MOST_WEIGHTS = 2**26
_TILE = 16  # rows that are transposed together, which fill a cache line


@dataclass(frozen=True)
class Trees:
    """Runs an ONNX tree ensemble in a compiled kernel. All trees' nodes are numbered together."""

    roots: np.ndarray
    features: np.ndarray  # -1 at a leaf
    thresholds: np.ndarray
    children: np.ndarray  # [node, 2]; a value above the threshold goes to the second
    weights: np.ndarray  # [node, score]
    base: np.ndarray
    transform: bytes
    is_classifier: bool

    @classmethod
    def of(cls, graph: bytes) -> Self | None:
        """Return the trees of an ONNX graph, or None for a graph of any other kind."""
        proto = onnx.load_from_string(graph).graph
        found = [x for x in proto.node if x.op_type.startswith("TreeEnsemble")]
        if len(found) != 1 or found[0].input[0] != proto.input[0].name:
            return None
        about = {x.name: x for x in found[0].attribute}
        kind = "class" if "class_weights" in about else "target"
        if f"{kind}_weights" not in about:
            return None

        def read(name: str) -> np.ndarray:
            values = about[name].ints or about[name].floats
            return np.array(values[:], int if about[name].ints else np.float32)

        modes, scores = np.array(about["nodes_modes"].strings[:], object), read(f"{kind}_ids")
        is_branch, n_scores = modes == b"BRANCH_LEQ", scores.max() + 1
        trees, ids = read("nodes_treeids"), read("nodes_nodeids")
        roots = np.append(0, (sizes := np.bincount(trees)).cumsum()[:-1])
        is_usual = (is_branch | (modes == b"LEAF")).all() and (ids < sizes[trees]).all()
        if not is_usual or len(ids) * n_scores > _MOST_WEIGHTS:
            return None
        order = np.argsort(roots[trees] + ids, kind="stable")
        children = np.stack([read("nodes_truenodeids"), read("nodes_falsenodeids")], 1)
        weights = np.zeros((len(ids), n_scores), np.float32)
        leaves = roots[read(f"{kind}_treeids")] + read(f"{kind}_nodeids")
        np.add.at(weights, (leaves, scores), read(f"{kind}_weights"))
        return cls(
            roots,
            np.where(is_branch, read("nodes_featureids"), -1)[order].astype(np.int32),
            read("nodes_values")[order],
            (roots[trees, None] + children)[order].astype(np.int32),
            weights,
            read("base_values")[:n_scores] if "base_values" in about else np.zeros(1),
            about["post_transform"].s if "post_transform" in about else b"",
            kind == "class",
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return [row, class] or [row, 1] outputs for float32 rows without NaN."""
        sums = np.zeros((self.weights.shape[1], len(x)))
        nodes = (self.features, self.thresholds, self.children, self.weights)
        _add_leaves(_transposed(np.ascontiguousarray(x)), self.roots, *nodes, sums)
        sums += self.base[:, None]
        if self.transform == b"LOGISTIC":
            sums = (1 + np.tanh(sums / 2)) / 2
        elif self.transform == b"SOFTMAX":
            sums = (powers := np.exp(sums - sums.max(0))) / powers.sum(0)
        is_of_two_classes = self.is_classifier and len(sums) == 1
        return (np.concatenate([1 - sums, sums]) if is_of_two_classes else sums).T


@jit
def _transposed(x: np.ndarray) -> np.ndarray:
    columns = np.empty((x.shape[1], len(x)), np.float32)
    for start in range(0, len(x), _TILE):
        for feature in range(x.shape[1]):
            for row in range(uint64(start), uint64(min(start + _TILE, len(x)))):
                columns[feature, row] = x[row, feature]
    return columns


@jit
def _add_leaves(
    columns: np.ndarray,
    roots: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Send the rows down each tree, and add the leaves that they reach to their outputs.

    A node's rows are a span of one of two lists, and it splits them into the other's span. Indices
    are unsigned, so that numba need not test them for wrapping round.
    """
    count = columns.shape[1]
    lists = np.empty((2, count), np.uint32)
    waiting = np.empty((count, 4), np.int64)  # node, list, start, end; no span is empty
    for root in roots:
        for row in range(count):
            lists[0, row] = row
        node, own, start, end, n_waiting = root, 0, 0, count, 0
        while True:
            if start < end and features[node] >= 0:
                feature, threshold = uint64(features[node]), thresholds[node]
                source, target = uint64(own), uint64(1 - own)
                low, high = uint64(start), uint64(end - 1)
                for at in range(uint64(start), uint64(end)):
                    row = lists[source, at]
                    is_above = uint64(columns[feature, row] > threshold)
                    lists[target, low] = lists[target, high] = row
                    low, high = low + uint64(1) - is_above, high - is_above
                own, middle = 1 - own, np.int64(low)
                if middle < end:
                    waiting[n_waiting, 0], waiting[n_waiting, 1] = children[node, 1], own
                    waiting[n_waiting, 2], waiting[n_waiting, 3] = middle, end
                    n_waiting += 1
                node, end = children[node, 0], middle
                continue
            for score in range(len(sums)):
                weight = weights[node, score]
                for at in range(uint64(start), uint64(end)):
                    sums[uint64(score), lists[uint64(own), at]] += weight
            if not n_waiting:
                break
            n_waiting -= 1
            node, own = waiting[n_waiting, 0], waiting[n_waiting, 1]
            start, end = waiting[n_waiting, 2], waiting[n_waiting, 3]
