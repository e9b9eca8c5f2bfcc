"""Image encoders: the five of ML-Agents, and building any by its `vis_encode_type`.

An encoder's factory takes a `LayerBuilder`, the images' (height, width, channels), the number of
units and its own settings. It returns a function from images [N, H, W, C] to features [N, units].
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

import tensorflow as tf

from trainers.errors import SettingsError
from trainers.networks.layers import ACTIVATIONS, Function, LayerBuilder, Tensor, leaky_relu
from trainers.plugins import EncoderPlugin, PluginError
from trainers.settings.base import Section
from trainers.settings.network import ENCODERS, NetworkSettings

RESNET_STAGES = (16, 32, 32)


def image_encoder(
    layers: LayerBuilder, shape: tuple[int, ...], settings: NetworkSettings
) -> Function:
    """Build the encoder of one image sensor."""
    name, units, side = settings.vis_encode_type, settings.widths[0], min(shape[:2])
    if side < (smallest := EncoderPlugin.find(name).smallest_side):
        fitting = [other for other, record in ENCODERS.items() if record.smallest_side <= side]
        raise SettingsError(
            f"vis_encode_type {name} needs images of at least {smallest} pixels a side, "
            f"but a sensor sends {shape[0]}x{shape[1]}. Use {' or '.join(fitting)}."
        )
    own_settings = settings.checked_encoder_settings()
    encode: Function = EncoderPlugin.build(name, layers, shape, units, own_settings)
    if name not in ENCODERS:
        _check_plugin(name, encode, layers, shape, units)
    return encode


def flatten(images: Tensor) -> Tensor:
    """Flatten [N, H, W, C] channels-first, as ONNX holds it, so that export needs no Transpose."""
    return tf.reshape(tf.transpose(images, [0, 3, 1, 2]), [-1, math.prod(images.shape[1:])])


def conv_net(
    convolutions: Sequence[tuple[int, int, int]],
    layers: LayerBuilder,
    shape: tuple[int, ...],
    units: int,
    _settings: Section,
) -> Function:
    """Build unpadded convolutions, each given as (filters, kernel, stride), and a dense layer."""
    height, width, channels = shape
    stack: list[Function] = []
    for index, (filters, size, stride) in enumerate(convolutions):
        stack += [layers.conv(f"conv_{index}", channels, filters, size, stride), leaky_relu]
        height, width = (height - size) // stride + 1, (width - size) // stride + 1
        channels = filters
    dense = layers.dense("dense", height * width * channels, units, gain=2**0.5)
    return _sequential(*stack, flatten, dense, leaky_relu)


simple = partial(conv_net, [(16, 8, 4), (32, 4, 2)])
nature_cnn = partial(conv_net, [(32, 8, 4), (64, 4, 2), (64, 3, 1)])  # Mnih et al., 2015
match3 = partial(conv_net, [(35, 3, 1), (144, 3, 1)])
fully_connected = partial(conv_net, [])


def resnet(
    layers: LayerBuilder, shape: tuple[int, ...], units: int, _settings: Section
) -> Function:
    """Build IMPALA's residual network (Espeholt et al., 2018)."""
    height, width, channels = shape
    stack: list[Function] = []
    for index, filters in enumerate(RESNET_STAGES):
        stage = layers.within(f"stage_{index}")
        stack += [
            stage.conv("conv", channels, filters, 3, 1, "same"),
            lambda images: tf.nn.max_pool2d(images, 3, 2, "VALID"),
            _residual_block(stage, "block_0", filters),
            _residual_block(stage, "block_1", filters),
        ]
        height, width, channels = (height - 3) // 2 + 1, (width - 3) // 2 + 1, filters
    dense = layers.dense("dense", height * width * channels, units, gain=2**0.5)
    return _sequential(*stack, ACTIVATIONS["swish"], flatten, dense, tf.nn.relu)


def _residual_block(layers: LayerBuilder, name: str, filters: int) -> Function:
    swish = ACTIVATIONS["swish"]
    first, second = (layers.conv(f"{name}_{i}", filters, filters, 3, 1, "same") for i in (0, 1))
    return lambda images: images + second(swish(first(swish(images))))


def _sequential(*stack: Function) -> Function:
    return lambda images: reduce(lambda values, layer: layer(values), stack, images)


def _check_plugin(
    name: str, encode: Function, layers: LayerBuilder, shape: tuple[int, ...], units: int
) -> None:
    """Trace a user's encoder now, so that a mistake in it is reported under its name."""
    with EncoderPlugin.wrap_errors(name):
        function = tf.function(lambda images: encode(images), autograph=False)
        traced = function.get_concrete_function(tf.TensorSpec((None, *shape)))
        found = traced.structured_outputs.shape.as_list()
    if found != [None, units]:
        raise PluginError(f"The encoder {name!r} should return [None, {units}], found {found}.")
    known = {id(variable.value) for variable in layers.variables.values()}
    if any(id(variable) not in known for variable in traced.variables):
        raise PluginError(
            f"The encoder {name!r} has variables that its LayerBuilder did not make, "
            "so they would be neither trained nor saved."
        )
