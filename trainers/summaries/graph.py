"""An ONNX model as the `GraphDef` that TensorBoard's Graphs tab draws."""

import re
from collections.abc import Iterable

import onnx
from tensorboard.compat.proto.graph_pb2 import GraphDef


def graph_def(model: bytes) -> bytes:
    """Convert the model's structure and the shapes that it states, leaving the weights out."""
    graph = onnx.load_model_from_string(model).graph
    result = GraphDef()
    names: set[str] = set()
    sources: dict[str, str] = {}  # from each tensor to the node and output that make it

    def add(name: str, op: str, inputs: Iterable[str], shape: Iterable[int] | None = None) -> str:
        name = re.sub(r"[^\w./-]", "_", name).strip("/") or op
        if name in names:
            name = f"{name}_{len(names)}"
        names.add(name)
        node = result.node.add(name=name, op=op, input=[sources[x] for x in inputs if x in sources])
        if shape is not None:
            stated = node.attr["_output_shapes"].list.shape.add()
            for size in shape:
                stated.dim.add(size=size)
        return name

    for tensor in graph.initializer:
        sources[tensor.name] = add(tensor.name, "Const", (), tensor.dims)
    for value in graph.input:
        if value.name not in sources:
            sources[value.name] = add(value.name, "Placeholder", (), _shape(value))
    for node in graph.node:
        name = add(node.name, node.op_type, node.input)
        sources |= {output: f"{name}:{index}" for index, output in enumerate(node.output) if output}
    for value in graph.output:
        add(value.name, "Output", [value.name], _shape(value))
    return bytes(result.SerializeToString())


def _shape(value: onnx.ValueInfoProto) -> list[int]:
    return [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]
