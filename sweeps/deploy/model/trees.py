"""A kernel that runs an ONNX graph's trees several times as fast as onnxruntime.

A blend uses it to predict a large site. onnxruntime walks one row at a time, and stalls at every
mispredicted branch. Here each node splits the list of all the rows that reach it, in a loop without
branches.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx
from numpy import uint64

from benchmark.common.compiling import jit

_MAX_WEIGHTS = 2**26  # An ensemble with more nodes times scores is left to onnxruntime.
_ROWS_PER_TILE = 16  # rows that are transposed together, which fill a cache line


@dataclass(frozen=True)
class Trees:
    """Runs an ONNX tree ensemble in a compiled kernel. All trees' nodes are numbered together."""

    roots: np.ndarray  # each tree's first node
    features: np.ndarray  # the column that each node tests, or -1 at a leaf
    thresholds: np.ndarray
    children: np.ndarray  # [node, 2]; a value above the threshold goes to the second
    weights: np.ndarray  # [node, score]: what a leaf adds to each raw output, or *score*
    base: np.ndarray  # what is added to each score's sum over the trees
    transform: bytes  # ONNX's `post_transform` of the scores, such as LOGISTIC or SOFTMAX
    is_classifier: bool

    @classmethod
    def from_graph(cls, graph: bytes) -> Self | None:
        """Return the trees of an ONNX graph, or None for a graph of anything else."""
        proto = onnx.load_from_string(graph).graph
        ensembles = [x for x in proto.node if x.op_type.startswith("TreeEnsemble")]
        if len(ensembles) != 1 or ensembles[0].input[0] != proto.input[0].name:
            return None
        attributes = {x.name: x for x in ensembles[0].attribute}
        # ONNX begins the names of a classifier's leaf attributes with "class", and those of a
        # regressor's with "target".
        prefix = "class" if "class_weights" in attributes else "target"
        if f"{prefix}_weights" not in attributes:
            return None

        def read(name: str) -> np.ndarray:
            values = attributes[name].ints or attributes[name].floats
            return np.array(values[:], int if attributes[name].ints else np.float32)

        modes = np.array(attributes["nodes_modes"].strings[:], object)
        score_indices = read(f"{prefix}_ids")
        is_branch = modes == b"BRANCH_LEQ"
        n_scores = score_indices.max() + 1
        tree_ids, node_ids = read("nodes_treeids"), read("nodes_nodeids")
        sizes = np.bincount(tree_ids)
        roots = np.append(0, sizes.cumsum()[:-1])
        is_usual = (is_branch | (modes == b"LEAF")).all() and (node_ids < sizes[tree_ids]).all()
        if not is_usual or len(node_ids) * n_scores > _MAX_WEIGHTS:
            return None
        order = np.argsort(roots[tree_ids] + node_ids, kind="stable")
        children = np.stack([read("nodes_truenodeids"), read("nodes_falsenodeids")], 1)
        weights = np.zeros((len(node_ids), n_scores), np.float32)
        leaves = roots[read(f"{prefix}_treeids")] + read(f"{prefix}_nodeids")
        np.add.at(weights, (leaves, score_indices), read(f"{prefix}_weights"))
        return cls(
            roots,
            np.where(is_branch, read("nodes_featureids"), -1)[order].astype(np.int32),
            read("nodes_values")[order],
            (roots[tree_ids, None] + children)[order].astype(np.int32),
            weights,
            read("base_values")[:n_scores] if "base_values" in attributes else np.zeros(1),
            attributes["post_transform"].s if "post_transform" in attributes else b"",
            prefix == "class",
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return [row, class] or [row, 1] outputs for float32 rows without NaN."""
        sums = np.zeros((self.weights.shape[1], len(x)))
        nodes = (self.features, self.thresholds, self.children, self.weights)
        _add_leaves(_transpose(np.ascontiguousarray(x)), self.roots, *nodes, sums)
        sums += self.base[:, None]
        if self.transform == b"LOGISTIC":
            sums = (1 + np.tanh(sums / 2)) / 2
        elif self.transform == b"SOFTMAX":
            powers = np.exp(sums - sums.max(0))
            sums = powers / powers.sum(0)
        is_of_two_classes = self.is_classifier and len(sums) == 1
        return (np.concatenate([1 - sums, sums]) if is_of_two_classes else sums).T


@jit
def _transpose(x: np.ndarray) -> np.ndarray:
    columns = np.empty((x.shape[1], len(x)), np.float32)
    for start in range(0, len(x), _ROWS_PER_TILE):
        for feature in range(x.shape[1]):
            for row in range(uint64(start), uint64(min(start + _ROWS_PER_TILE, len(x)))):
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
    n_rows = columns.shape[1]
    row_lists = np.empty((2, n_rows), np.uint32)
    waiting = np.empty((n_rows, 4), np.int64)  # node, list, start, end; no span is empty
    for root in roots:
        for row in range(n_rows):
            row_lists[0, row] = row
        # `waiting` is a stack of the second children that are still to be visited.
        node, list_index, start, end, n_waiting = root, 0, 0, n_rows, 0
        while True:
            if start < end and features[node] >= 0:
                feature, threshold = uint64(features[node]), thresholds[node]
                source, target = uint64(list_index), uint64(1 - list_index)
                low, high = uint64(start), uint64(end - 1)
                for position in range(uint64(start), uint64(end)):
                    row = row_lists[source, position]
                    is_above = uint64(columns[feature, row] > threshold)
                    row_lists[target, low] = row_lists[target, high] = row
                    low, high = low + uint64(1) - is_above, high - is_above
                list_index, middle = 1 - list_index, np.int64(low)
                if middle < end:
                    waiting[n_waiting, 0], waiting[n_waiting, 1] = children[node, 1], list_index
                    waiting[n_waiting, 2], waiting[n_waiting, 3] = middle, end
                    n_waiting += 1
                node, end = children[node, 0], middle
                continue
            for score in range(len(sums)):
                weight = weights[node, score]
                for position in range(uint64(start), uint64(end)):
                    sums[uint64(score), row_lists[uint64(list_index), position]] += weight
            if not n_waiting:
                break
            n_waiting -= 1
            node, list_index = waiting[n_waiting, 0], waiting[n_waiting, 1]
            start, end = waiting[n_waiting, 2], waiting[n_waiting, 3]
