"""Reading a network's shape and weights back out of an `.onnx` file, ML-Agents' or ours.

The names of weights guide this, so the result is a guess until it is run against the model.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from trainers.networks.transfer import FROZEN_COUNT, LOG_SIGMA, moments_name
from trainers.specs import Array

# The files do not say how many steps their statistics cover. This many keeps them steady.
NORMALIZER_COUNT = 1e6
_ACTIVATIONS = {"Sigmoid": "swish", "Relu": "relu", "LeakyRelu": "leaky_relu", "Tanh": "tanh"}
_ENCODERS = {(): "fully_connected", (8, 4): "simple", (3, 3): "match3", (8, 4, 3): "nature_cnn"}
_RESNET = [
    f"stage_{stage}/{layer}"
    for stage in range(3)
    for layer in ("conv", "block_0_0", "block_0_1", "block_1_0", "block_1_1")
]


class ReadNetwork(NamedTuple):
    """What a file shows of its network."""

    shape: dict[str, Any]  # part of `network_settings`
    arrays: dict[str, Array]  # under our names; some may be missing


class _Graph:
    def __init__(self, model: bytes) -> None:
        graph = onnx.load_from_string(model).graph
        self.nodes = list(graph.node)
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        self.constants = {name: onnx.numpy_helper.to_array(t) for name, t in tensors.items()}
        self.sizes = {
            value.name: [size.dim_value for size in value.type.tensor_type.shape.dim[1:]]
            for value in graph.input
        }
        self._sources = {output: node for node in self.nodes for output in node.output}
        for node in self.nodes:  # PyTorch stores equal weights once
            if node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]

    def of_type(self, op_type: str) -> list[onnx.NodeProto]:
        return [node for node in self.nodes if node.op_type == op_type]

    def reader(self, name: str, op_type: str | None = None) -> onnx.NodeProto | None:
        """Return the first node that reads a value."""
        nodes = self.of_type(op_type) if op_type else self.nodes
        return next((node for node in nodes if name in node.input), None)

    def before(self, name: str) -> Iterator[onnx.NodeProto]:
        """Follow first inputs back from a value."""
        while node := self._sources.get(name):
            yield node
            name = node.input[0] if node.input else ""

    def sensor(self, node: onnx.NodeProto) -> str:
        """Name the sensor that a layer of an encoder reads."""
        *_, first = self.before(node.output[0])
        return str(first.input[0]).replace("obs", "sensor")

    def weights(self, node: onnx.NodeProto) -> list[Array]:
        return [self.constants[name] for name in node.input if name in self.constants]


def read_network(model: bytes) -> ReadNetwork:
    """Read what can be read. A foreign graph may show nothing but its memory."""
    graph, shape, arrays = _Graph(model), dict[str, Any](), dict[str, Array]()
    shape["memory_size"] = graph.sizes.get("recurrent_in", [0])[-1]
    if last := [node.op_type for node in graph.before("continuous_actions")]:
        shape["scale_actions"] = "Clip" in last[:3] or last[0] == "Tanh"
    # Whatever in a graph is not as expected ends the reading, and keeps what was read by then.
    with contextlib.suppress(LookupError, ValueError, AttributeError):
        if any(name.startswith("actor/") for name in graph.constants):
            _read_ours(graph, arrays, shape)
        elif any("network_body." in name for name in graph.constants):
            _read_ml_agents(graph, arrays, shape)
        else:
            return ReadNetwork(shape, {})
        shape["normalize"] = _read_normalizers(graph, arrays)
        _read_convolutions(graph, arrays, shape)
    layers = sorted(int(m[1]) for n in arrays if (m := re.fullmatch(r"actor/dense_(\d+)/bias", n)))
    if widths := [len(arrays[f"actor/dense_{index}/bias"]) for index in layers]:
        if "actor/goal/mixture/bias" in arrays:
            widths[-1] //= len(arrays["actor/goal/mixture/bias"])
        shape |= {"hidden_units": widths if len({*widths}) > 1 else widths[0]}
        shape["num_layers"] = len(widths)
    return ReadNetwork(shape, arrays)


def _read_ours(graph: _Graph, arrays: dict[str, Array], shape: dict[str, Any]) -> None:
    arrays |= {name: array for name, array in graph.constants.items() if name.startswith("actor/")}
    for node in graph.of_type("Mul"):
        if "normal_noise" in node.input and (deviation := graph.weights(node)):
            arrays[LOG_SIGMA] = np.log(deviation[0])
    after = graph.reader("actor/dense_0/bias")
    while after and after.op_type not in _ACTIVATIONS:
        after = graph.reader(after.output[0])
    shape["activation"] = _ACTIVATIONS[after.op_type if after else ""]
    shape["goal_conditioning_type"] = "hyper" if "actor/goal/mixture/bias" in arrays else "none"


def _read_ml_agents(graph: _Graph, arrays: dict[str, Array], shape: dict[str, Any]) -> None:
    names: dict[str, Callable[[re.Match[str]], str]] = {
        r"processors\.(\d+)\.(?:dense|sequential)": lambda m: f"sensor_{m[1]}/dense",
        r"(?:endoder|linear_encoder)\.seq_layers\.(\d+)": lambda m: f"dense_{int(m[1]) // 2}",
        r"distribution\.mu": lambda _: "head/mean",
        r"distribution\.log_sigma": lambda _: "head/variation",
        r"distribution\.branches\.(\d+)": lambda m: f"head/branch_{m[1]}",
    }
    for node in graph.of_type("Gemm"):
        for pattern, ours in names.items():
            if found := re.search(pattern, node.input[1]):
                kernel, bias = graph.weights(node)
                layer = f"actor/{ours(found)}"
                arrays |= {f"{layer}/kernel": kernel.T, f"{layer}/bias": bias}
    for name, array in graph.constants.items():
        if name.endswith(("distribution.log_sigma", "distribution.log_sigma.bias")):
            arrays[LOG_SIGMA] = array.ravel()
    for node in graph.of_type("LSTM"):
        arrays |= _lstm(*graph.weights(node))
    generated = any("hypernet" in name for name in graph.constants)
    shape |= {"activation": "swish", "goal_conditioning_type": "hyper" if generated else "none"}
    if generated:  # its layers are not ours, so not even their number carries over
        for name in [name for name in arrays if name.startswith("actor/dense_")]:
            del arrays[name]
    else:
        arrays |= _by_sensor(arrays.pop("actor/dense_0/kernel"), graph.sizes)


def _by_sensor(kernel: Array, inputs: Mapping[str, list[int]]) -> dict[str, Array]:
    """Split the first layer's kernel, whose rows are each vector's and each image's encoding."""
    sensors = {int(name[4:]): size for name, size in inputs.items() if name.startswith("obs_")}
    rows = {
        index: size[0] if len(size) == 1 else kernel.shape[1]
        for index, size in sorted(sensors.items())
        if len(size) != 2
    }
    parts = np.split(kernel, np.cumsum([*rows.values()]))
    return {f"actor/dense_0/from_sensor_{i}/kernel": p for i, p in zip(rows, parts, strict=False)}


def _lstm(from_input: Array, recurrent: Array, biases: Array) -> dict[str, Array]:
    def reordered(weights: Array) -> Array:
        input_gate, output_gate, forget_gate, candidate = np.split(weights, 4)
        return np.concatenate([input_gate, forget_gate, candidate, output_gate]).T

    return {
        "actor/lstm/input/kernel": reordered(from_input[0]),
        "actor/lstm/recurrent/kernel": reordered(recurrent[0]),
        "actor/lstm/bias": reordered(biases.reshape(2, -1).sum(0)),
    }


def _read_normalizers(graph: _Graph, arrays: dict[str, Array]) -> bool:
    """Read each sensor's mean and deviation, and return whether any has them."""
    found = {}
    for name in (name for name in graph.sizes if name.startswith("obs_")):
        scope = f"normalizer/sensor_{name[4:]}"
        shift, count = graph.reader(name, "Sub"), NORMALIZER_COUNT
        if shift and (scale := graph.reader(shift.output[0], "Div")):
            (mean,), (deviation,) = graph.weights(shift), graph.weights(scale)
        elif shift and (scale := graph.reader(shift.output[0], "Mul")):  # one of our images
            (means,), (factors,) = graph.weights(shift), graph.weights(scale)
            mean, deviation = means[0, :, 0, 0], 1 / factors[0, :, 0, 0]
            count = FROZEN_COUNT  # they may be those of an image that was left raw
        elif f"{scope}/deviation" in graph.constants:  # one of our buffer sensors
            deviation = graph.constants[f"{scope}/deviation"]
            mean = np.zeros_like(deviation)
        else:
            continue
        rows = np.full(len(mean), count), mean, np.float64(deviation) ** 2
        found[moments_name(name[4:])] = np.stack(rows)
    arrays |= found
    return bool(found)


def _read_convolutions(graph: _Graph, arrays: dict[str, Array], shape: dict[str, Any]) -> None:
    for name in (name for name, size in graph.sizes.items() if len(size) == 3):
        sensor = name.replace("obs", "sensor")
        layers = [graph.weights(n) for n in graph.of_type("Conv") if graph.sensor(n) == sensor]
        sides, resnet = tuple(kernel.shape[-1] for kernel, _ in layers), len(layers) == len(_RESNET)
        shape["vis_encode_type"] = "resnet" if resnet else _ENCODERS[sides]
        for index, (kernel, bias) in enumerate(layers):
            layer = f"actor/{sensor}/{_RESNET[index] if resnet else f'conv_{index}'}"
            arrays |= {f"{layer}/kernel": kernel.transpose(2, 3, 1, 0), f"{layer}/bias": bias}
