"""The front of a table's ONNX file, which takes each column by its name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmark.data.rows import Column

# The graph's own values get it, so that no column's name can be one of theirs.
_INSIDE = "shiftbed/"


def take_columns(proto: Any, columns: Sequence[Column]) -> None:
    """In place of the matrix of values that the graph took."""
    import onnx
    from onnx import TensorProto
    from onnx.helper import make_node, make_tensor_value_info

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
        steps: list[tuple[str, list[str], dict[str, Any]]] = []
        if column.categories is not None:
            codes = _spellings(column.categories)
            # Other locales than C may not be installed, and C folds the case of ASCII alone.
            steps.append(("StringNormalizer", [], {"case_change_action": "LOWER", "locale": "C"}))
            coding = {"keys_strings": [*codes], "values_floats": [*codes.values()]}
            steps.append(
                ("LabelEncoder", [], {**coding, "default_float": np.nan, "domain": "ai.onnx.ml"})
            )
        steps += [("Unsqueeze", [axis], {})] if column.width == 1 else []
        for operator, others, attributes in steps:
            output = f"{_INSIDE}column{index}/{operator}"
            front.append(make_node(operator, [name, *others], [name := output], **attributes))
        parts.append(name)
    nodes = [*front, make_node("Concat", parts, [matrix], axis=1), *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _spellings(categories: Sequence[str]) -> dict[str, float]:
    return {
        spelt.encode().lower().decode(): float(code)
        for code, name in enumerate(categories)
        for spelt in (name.upper(), name.title(), name.capitalize(), name)
    }


def raw_columns(values: np.ndarray, columns: Sequence[Column]) -> dict[str, np.ndarray]:
    """What such a graph takes, from a matrix."""
    found, start = {}, 0
    for column in columns:
        own = values[:, start : (start := start + column.width)]
        found[column.name] = own = own[:, 0] if column.width == 1 else own
        if column.categories is not None:
            codes = np.where(own < len(column.categories), own, -1).astype(int)
            found[column.name] = np.array([*column.categories, ""], object)[codes]
    return found
