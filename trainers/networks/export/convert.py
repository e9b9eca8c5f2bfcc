"""Converting a policy to ONNX, once, with its weights as inputs."""

import logging

import keras
import onnx
import tensorflow as tf
import tf2onnx

from trainers.networks.export.unity_model import OPSET, unity_model
from trainers.networks.layers import Tensor
from trainers.networks.policy_network import PolicyNetwork
from trainers.plugins import EncoderPlugin, PluginError
from trainers.policies.snapshot import Snapshot, open_session
from trainers.settings.network import ENCODERS

# An operator that tf2onnx cannot convert stays in the graph, and `_check_operators` names it.
logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)

# The operators of our opset that Barracuda, Sentis and Inference Engine all import.
UNITY_OPERATORS = frozenset(
    """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
    Cast Ceil Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace Div
    Dropout Elu Equal Exp Expand Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater
    Identity InstanceNormalization LRN LSTM LeakyRelu Less Log LogSoftmax MatMul Max MaxPool Mean
    Min Mul Multinomial Neg NonZero Not OneHot Or PRelu Pad Pow RandomNormal RandomNormalLike
    RandomUniform RandomUniformLike Reciprocal ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    Relu Reshape Selu Shape Sigmoid Sign Sin Sinh Slice Softmax Softplus SpaceToDepth Split Sqrt
    Squeeze Sub Sum Tan Tanh Tile TopK Transpose Unsqueeze Upsample Where Xor""".split()  # noqa: SIM905
)


def convert_policy(network: PolicyNetwork) -> bytes:
    """Return the graph that snapshots act with, and from which Unity's model is made.

    Its inputs are Unity's, the noise to sample with, and each variable under its own name.
    Raises `PluginError` if an encoder plug-in makes a graph that Unity could not import.
    """
    encoder = network.settings.vis_encode_type
    if encoder in ENCODERS:
        return _convert(network)
    with EncoderPlugin.wrap_errors(encoder, "cannot be exported to ONNX"):
        graph = _convert(network)
        model = unity_model(Snapshot(0, graph, network.policy_arrays()), network.spec.actions, {})
        _check_operators(encoder, onnx.load_from_string(model).graph)
        open_session(model)
    return graph


def _check_operators(encoder: str, graph: onnx.GraphProto) -> None:
    constants = {tensor.name for tensor in graph.initializer}
    refused = {node.op_type for node in graph.node} - UNITY_OPERATORS
    if any(node.op_type == "Conv" and node.input[1] not in constants for node in graph.node):
        refused.add("Conv with a kernel that depends on the observation")
    if refused:
        raise PluginError(
            f"The encoder {encoder!r} uses operators that Unity could not import in every "
            f"version (ONNX opset {OPSET}): {', '.join(sorted(refused))}."
        )


def _convert(network: PolicyNetwork) -> bytes:
    spec, variables = network.spec, network.policy_variables
    continuous, choices = spec.actions.continuous, sum(spec.actions.branches)
    widths = {"action_masks": choices, "normal_noise": continuous, "gumbel_noise": choices}
    shapes = {f"obs_{i}": (None, *sensor.model_shape) for i, sensor in enumerate(spec.observations)}
    shapes |= {name: (None, width) for name, width in widths.items() if width}
    if network.memory_size:
        shapes["recurrent_in"] = (None, 1, network.memory_size)
    shapes |= {name: tuple(variable.shape) for name, variable in variables.items()}
    signature = [tf.TensorSpec(shape, name=f"input_{i}") for i, shape in enumerate(shapes.values())]

    def act(*tensors: Tensor) -> dict[str, Tensor]:
        inputs = dict(zip(shapes, tensors, strict=True))
        with keras.StatelessScope([(v, inputs[name]) for name, v in variables.items()]):
            return _act(network, inputs)

    function = tf.function(act, autograph=False)
    model, _ = tf2onnx.convert.from_function(function, signature, OPSET)
    _rename(model.graph, {f"input_{index}": name for index, name in enumerate(shapes)})
    # The converter drops unused inputs, but Unity and the actor feed every sensor.
    del model.graph.input[:]
    for name, shape in shapes.items():
        dimensions = ["batch" if size is None else size for size in shape]
        value = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dimensions)
        model.graph.input.append(value)
    graph: bytes = model.SerializeToString()
    return graph


def _act(network: PolicyNetwork, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    observations = [inputs[f"obs_{index}"] for index in range(len(network.spec.observations))]
    observations = [tf.transpose(o, [0, 2, 3, 1]) if o.shape.rank == 4 else o for o in observations]
    memory = tf.squeeze(inputs["recurrent_in"], 1) if network.memory_size else None
    distribution, memory = network.policy(observations, inputs.get("action_masks"), memory)
    sampled, chosen = distribution.sample(inputs.get("normal_noise"), inputs.get("gumbel_noise"))

    outputs = {"log_probs": distribution.log_probs(sampled, chosen)}
    if sampled is not None:
        outputs["sampled"], outputs["continuous_actions"] = sampled, network.to_game(sampled)
        outputs["deterministic_continuous_actions"] = network.to_game(distribution.mean)
    if chosen is not None:
        outputs["chosen"] = chosen
        outputs |= {f"logits_{i}": logits for i, logits in enumerate(distribution.branches)}
    if network.memory_size:
        outputs["recurrent_out"] = tf.reshape(memory, [-1, 1, network.memory_size])
    return outputs


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
