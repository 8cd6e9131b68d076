"""An ONNX graph's nodes, read without `onnx`, which takes most of a second to import."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# The fields of onnx.proto that are needed: name, number and type. Each is read as a list.
_MESSAGES = {
    "Model": [("graph", 7, "Graph")],
    "Graph": [("node", 1, "Node"), ("input", 11, "Value")],
    "Value": [("name", 1, "string")],
    "Node": [("input", 1, "string"), ("op_type", 4, "string"), ("attribute", 5, "Attribute")],
    "Attribute": [
        *(("name", 1, "string"), ("s", 4, "bytes")),
        *(("floats", 7, "float"), ("ints", 8, "int64"), ("strings", 9, "bytes")),
    ],
}


def outline(graph: bytes) -> Any:
    return _model().FromString(graph).graph[0]


@cache
def _model() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="outline")
    for message, fields in _MESSAGES.items():
        add = file.message_type.add(name=message).field.add
        for name, number, kind in fields:
            own = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            add(name=name, number=number, label="LABEL_REPEATED", **own)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))
