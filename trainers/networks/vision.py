"""The five image encoders of ML-Agents."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from trainers.errors import SettingsError
from trainers.networks.layers import ACTIVATIONS, Function, LayerBuilder, Tensor, leaky_relu


class ConvNetLayout(NamedTuple):
    """An encoder's unpadded convolutions, each as (filters, kernel, stride)."""

    convolutions: Sequence[tuple[int, int, int]]
    smallest_side: int


DESIGNS = {
    "simple": ConvNetLayout([(16, 8, 4), (32, 4, 2)], 20),
    "nature_cnn": ConvNetLayout([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 36),
    "match3": ConvNetLayout([(35, 3, 1), (144, 3, 1)], 5),
    "resnet": ConvNetLayout([], 15),
    "fully_connected": ConvNetLayout([], 1),
}
RESNET_STAGES = (16, 32, 32)


class ImageEncoder:
    """Maps images [N, H, W, C] to features [N, units]."""

    def __init__(self, layers: LayerBuilder, kind: str, shape: Sequence[int], units: int) -> None:
        height, width, channels = shape
        _check_size(kind, height, width)
        self._stack: list[Function] = []
        for index, (filters, size, stride) in enumerate(DESIGNS[kind].convolutions):
            self._stack.append(layers.conv(f"conv_{index}", channels, filters, size, stride))
            self._stack.append(leaky_relu)
            height, width = (height - size) // stride + 1, (width - size) // stride + 1
            channels = filters
        if kind == "resnet":
            for index, filters in enumerate(RESNET_STAGES):
                self._stack += _resnet_stage(layers.within(f"stage_{index}"), channels, filters)
                height, width, channels = (height - 3) // 2 + 1, (width - 3) // 2 + 1, filters
            self._stack.append(ACTIVATIONS["swish"])
        self._size = height * width * channels
        self._dense = layers.dense("dense", self._size, units, gain=2**0.5)
        self._activation = tf.nn.relu if kind == "resnet" else leaky_relu

    def __call__(self, images: Tensor) -> Tensor:
        """Encode a batch."""
        for layer in self._stack:
            images = layer(images)
        # Flattening channels-first leaves the ONNX graph, which is channels-first, no Transpose.
        flat = tf.reshape(tf.transpose(images, [0, 3, 1, 2]), [-1, self._size])
        return self._activation(self._dense(flat))


def _resnet_stage(layers: LayerBuilder, channels: int, filters: int) -> list[Function]:
    def block(name: str) -> Function:
        swish = ACTIVATIONS["swish"]
        first, second = (layers.conv(f"{name}_{i}", filters, filters, 3, 1, "same") for i in (0, 1))
        return lambda images: images + second(swish(first(swish(images))))

    return [
        layers.conv("conv", channels, filters, 3, 1, "same"),
        lambda images: tf.nn.max_pool2d(images, 3, 2, "VALID"),
        block("block_0"),
        block("block_1"),
    ]


def _check_size(kind: str, height: int, width: int) -> None:
    side = min(height, width)
    if side < DESIGNS[kind].smallest_side:
        fitting = [name for name, design in DESIGNS.items() if design.smallest_side <= side]
        raise SettingsError(
            f"vis_encode_type {kind} needs images of at least {DESIGNS[kind].smallest_side} pixels "
            f"a side, but a sensor sends {height}x{width}. Use {' or '.join(fitting)}."
        )
