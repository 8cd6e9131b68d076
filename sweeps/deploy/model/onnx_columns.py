"""The front of a table's ONNX file, which takes each column by its name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto
from onnx.helper import make_node, make_tensor_value_info

from benchmark.data.tables.columns import Column, case_insensitive_codes

# The graph's own values get it, so that no column's name can be one of theirs.
_INSIDE = "shiftbed/"


def add_column_inputs(proto: Any, columns: Sequence[Column]) -> None:
    """Give a graph an input for each column, in place of its one matrix of values."""

    graph = proto.graph
    answer = graph.output[0].name
    answer += "_" * any(column.name == answer for column in columns)
    onnx.compose.add_prefix_graph(graph, _INSIDE, inplace=True)
    graph.node.append(make_node("Identity", [graph.output[0].name], [answer]))
    graph.output[0].name, matrix = answer, graph.input.pop().name
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([1]), axis := f"{_INSIDE}1"))
    front, parts = [], []
    for index, column in enumerate(columns):
        kind = TensorProto.FLOAT if column.categories is None else TensorProto.STRING
        shape: list[Any] = ["rows", column.width] if column.width > 1 else ["rows"]
        graph.input.append(make_tensor_value_info(name := column.name, kind, shape))
        prefix = f"{_INSIDE}column{index}/"
        if column.categories is not None:
            front += _category_nodes(name, column.categories, prefix)
            name = front[-1].output[0]
        if column.width == 1:
            front.append(make_node("Unsqueeze", [name, axis], [name := f"{prefix}unsqueezed"]))
        parts.append(name)
    nodes = [*front, make_node("Concat", parts, [matrix], axis=1), *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _category_nodes(name: str, categories: Sequence[str], prefix: str) -> list[Any]:
    """Return nodes that give a string's code, by its exact spelling or else in any letter case."""

    def lookup(source: str, output: str, codes: Mapping[str, int]) -> Any:
        return make_node(
            "LabelEncoder",
            [source],
            [output],
            domain="ai.onnx.ml",
            keys_strings=list(codes),
            values_floats=[float(code) for code in codes.values()],
            default_float=np.nan,
        )

    exact, lower, any_case, is_inexact, code = (
        prefix + each for each in ("exact", "lower", "any_case", "is_inexact", "code")
    )
    nodes = [lookup(name, exact, {category: at for at, category in enumerate(categories)})]
    # Other locales than C may not be installed, and C folds the case of ASCII alone.
    spellings = {
        spelt.encode().lower().decode(): at
        for folded, at in case_insensitive_codes(categories).items()
        for spelt in (folded.upper(), folded.title(), folded.capitalize(), folded)
    }
    if not spellings:
        return nodes
    return [
        *nodes,
        make_node("StringNormalizer", [name], [lower], case_change_action="LOWER", locale="C"),
        lookup(lower, any_case, spellings),
        make_node("IsNaN", [exact], [is_inexact]),
        make_node("Where", [is_inexact, any_case, exact], [code]),
    ]


def column_feeds(values: np.ndarray, columns: Sequence[Column]) -> dict[str, np.ndarray]:
    """Return the inputs that such a graph takes, from a matrix of values."""
    found, start = {}, 0
    for column in columns:
        own = values[:, start : (start := start + column.width)]
        found[column.name] = own = own[:, 0] if column.width == 1 else own
        if column.categories is not None:
            codes = np.where(own < len(column.categories), own, -1).astype(int)
            found[column.name] = np.array([*column.categories, ""], object)[codes]
    return found
