"""How a model reads buffer sensors, which depends on the Unity package that feeds them.

For entities `e` [E, F], package 2.x feeds `e.reshape(F, E).T`, and later packages feed `e`.
"""

import re

import numpy as np
import onnx
from onnx import helper

from trainers.specs import Array

PACKAGE_KEY = "package_version"  # in a model's metadata, as is the next
LAYOUT_KEY = "entity_layout"
_SWAP = [0, 2, 1]


def major_version(package: str) -> int | None:
    """Read `2`, `2.x` or `2.3.0-exp.3` as 2, and anything that is not a version as None."""
    match = re.fullmatch(r"(\d{1,9})(\.[\w.+-]+)?", package, re.ASCII)
    return int(match[1]) if match else None


def lay_out_entities(model: onnx.ModelProto, package: str | None) -> None:
    """Make one of our models, in either layout, read buffer sensors as `package` feeds them."""
    graph, shapes = model.graph, _entity_shapes(model)
    if not shapes:
        return
    transposed = major_version(package or "") == 2
    nodes, constants = list(graph.node), list(graph.initializer)
    for name, shape in shapes.items():
        swapped, target, entities = f"{name}_swapped", f"{name}_target", f"{name}_entities"
        nodes = [node for node in nodes if node.output[0] not in (swapped, entities)]
        constants = [constant for constant in constants if constant.name != target]
        old, new = (name, entities) if transposed else (entities, name)
        for node in nodes:
            node.input[:] = [new if source == old else source for source in node.input]
        if transposed:
            nodes[:0] = [
                helper.make_node("Transpose", [name], [swapped], perm=_SWAP),
                helper.make_node("Reshape", [swapped, target], [entities]),
            ]
            size = onnx.numpy_helper.from_array(np.array([-1, *shape], np.int64), target)
            constants.append(size)
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, constants))
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    metadata[LAYOUT_KEY] = "transposed" if transposed else "plain"
    helper.set_model_props(model, metadata | ({PACKAGE_KEY: package} if package else {}))


def transposed_inputs(model: onnx.ModelProto) -> set[str]:
    """Return the inputs that expect package 2.x's layout.

    This reads the graph, since the files of `mlagents-learn` do not state their layout.
    """
    return _entity_shapes(model).keys() & {
        name
        for node in model.graph.node
        if node.op_type == "Transpose" and any(each.ints == _SWAP for each in node.attribute)
        for name in node.input
    }


def transpose_entities(entities: Array) -> Array:
    """Return entities [N, E, F] as package 2.x feeds them, in the same shape."""
    agents, count, features = entities.shape
    return entities.reshape(agents, features, count).transpose(_SWAP)


def _entity_shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    """Return the shapes of the buffer sensors that the graph reads."""
    read = {name for node in model.graph.node for name in node.input if name.startswith("obs_")}
    return {
        value.name: [size.dim_value for size in sizes[1:]]
        for value in model.graph.input
        if value.name in read and len(sizes := value.type.tensor_type.shape.dim) == 3
    }
