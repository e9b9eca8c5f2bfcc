"""The `.onnx` file that Unity loads, made from the very graph that acted in training."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from trainers.policies.entity_layout import PACKAGE_KEY, lay_out_entities
from trainers.policies.model import MODEL_VERSION
from trainers.policies.snapshot import Snapshot, open_session
from trainers.specs import ActionSpec

OPSET = 9
IR_VERSION = 6
NOISE = ("normal_noise", "gumbel_noise")


def unity_model(snapshot: Snapshot, actions: ActionSpec, metadata: Mapping[str, str]) -> bytes:
    """Have the graph sample for itself, fold its constants, and give it Unity's outputs.

    The model is for the Unity package that `metadata` names, or else for 3.0 and later.
    """
    source = snapshot.bind().graph
    inputs = [value for value in source.input if value.name not in NOISE and not _is_empty(value)]
    memory = [v.type.tensor_type.shape.dim[2].dim_value for v in inputs if v.name == "recurrent_in"]
    nodes, outputs = list(source.node), []
    constant_outputs: dict[str, object] = {
        "version_number": [MODEL_VERSION],
        "memory_size": memory or [0],
    }
    if actions.continuous:
        constant_outputs["continuous_action_output_shape"] = [actions.continuous]
        names = ("continuous_actions", "deterministic_continuous_actions")
        outputs += [_output(name, TensorProto.FLOAT, actions.continuous) for name in names]
        nodes.append(helper.make_node("RandomNormalLike", [names[1]], ["normal_noise"]))
    if actions.branches:
        constant_outputs["discrete_action_output_shape"] = [actions.branches]
        names = ("discrete_actions", "deterministic_discrete_actions")
        outputs += [_output(name, TensorProto.INT64, len(actions.branches)) for name in names]
        nodes += _discrete_sampling(len(actions.branches))
    if memory:
        outputs.append(_output("recurrent_out", TensorProto.FLOAT, 1, *memory))

    nodes = _prune(_with_clips(nodes, source.initializer), [value.name for value in outputs])
    nodes, constants = _fold_constants(nodes, source.initializer)
    for name, value in constant_outputs.items():
        array = np.array(value, np.float32)
        constants.append(numpy_helper.from_array(array, f"{name}_value"))
        nodes.append(helper.make_node("Identity", [f"{name}_value"], [name]))
        outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape))

    model = _model(helper.make_graph(nodes, "policy", inputs, outputs, constants))
    helper.set_model_props(model, dict(metadata))
    lay_out_entities(model, metadata.get(PACKAGE_KEY))
    return bytes(model.SerializeToString())


def _model(graph: onnx.GraphProto) -> onnx.ModelProto:
    # Barracuda treats the converter's own producer name as a request for its legacy importer.
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="brainyard",
        producer_version=version("brainyard"),
    )


def _is_empty(value: onnx.ValueInfoProto) -> bool:
    return any(size.dim_value == 0 for size in value.type.tensor_type.shape.dim[1:])


def _output(name: str, element_type: int, *shape: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, ["batch", *shape])


def _discrete_sampling(branches: int) -> list[NodeProto]:
    node, nodes = helper.make_node, []
    for i in range(branches):
        nodes += [
            node("Softmax", [f"logits_{i}"], [f"probs_{i}"], axis=1),
            node("Log", [f"probs_{i}"], [f"log_probs_{i}"]),
            node("Multinomial", [f"log_probs_{i}"], [f"drawn_{i}"], dtype=TensorProto.INT64),
            node("ArgMax", [f"probs_{i}"], [f"likeliest_{i}"], axis=1, keepdims=1),
        ]
    joined = {"drawn": "discrete_actions", "likeliest": "deterministic_discrete_actions"}
    for part, output in joined.items():
        nodes.append(node("Concat", [f"{part}_{i}" for i in range(branches)], [output], axis=1))
    return nodes


def _with_clips(nodes: Iterable[NodeProto], constants: Sequence[TensorProto]) -> list[NodeProto]:
    """Write `Min` and `Max` against a number as `Clip`, which Unity's own models use."""
    numbers = {t.name: numpy_helper.to_array(t).item() for t in constants if not t.dims}
    bounds = {"Min": "max", "Max": "min"}
    return [
        helper.make_node(
            "Clip", node.input[:1], node.output, **{bounds[node.op_type]: numbers[node.input[1]]}
        )
        if node.op_type in bounds and node.input[1] in numbers
        else node
        for node in nodes
    ]


def _prune(nodes: Iterable[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """Keep the nodes that lead to these outputs, each after those it reads from."""
    producers = {name: node for node in nodes for name in node.output}
    ordered: dict[str, NodeProto] = {}

    def visit(name: str) -> None:
        if (node := producers.get(name)) is not None and node.output[0] not in ordered:
            for source in node.input:
                visit(source)
            ordered[node.output[0]] = node

    for name in outputs:
        visit(name)
    return list(ordered.values())


def _fold_constants(
    nodes: Sequence[NodeProto], initializers: Sequence[TensorProto]
) -> tuple[list[NodeProto], list[TensorProto]]:
    """Compute whatever depends on weights alone. Barracuda needs constant `Conv` kernels."""
    stored = {tensor.name: tensor for tensor in initializers}
    constant, fixed, live = set(stored), [], []
    for node in nodes:
        if constant.issuperset(node.input):
            constant.update(node.output)
            fixed.append(node)
        else:
            live.append(node)
    read = list(dict.fromkeys(name for node in live for name in node.input if name in constant))
    if computed := [name for name in read if name not in stored]:
        results = [helper.make_empty_tensor_value_info(name) for name in computed]
        graph = helper.make_graph(fixed, "constants", [], results, initializers)
        values = open_session(_model(graph).SerializeToString()).run(computed, {})
        stored |= {n: numpy_helper.from_array(v, n) for n, v in zip(computed, values, strict=True)}
    return live, [stored[name] for name in read]
