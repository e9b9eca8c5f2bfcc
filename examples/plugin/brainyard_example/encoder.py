"""An image encoder that finds where things are: a spatial softmax (Levine et al., 2016)."""

import numpy as np
import tensorflow as tf
from pydantic import Field

from trainers.networks.layers import Function, LayerBuilder, Tensor
from trainers.networks.vision import flatten
from trainers.plugins import EncoderPlugin
from trainers.settings.base import Section


class KeypointSettings(Section):
    """The `encoder_settings` of a config."""

    keypoints: int = Field(default=8, ge=1, le=256)


def keypoint_encoder(
    layers: LayerBuilder, shape: tuple[int, ...], units: int, settings: KeypointSettings
) -> Function:
    """Map images [N, H, W, C] to [N, units], through each feature map's expected position."""
    height, width, channels = shape
    conv = layers.conv("conv", channels, settings.keypoints, 3, 1, "same")
    dense = layers.dense("dense", 2 * settings.keypoints, units)
    grid = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    positions = np.stack(grid, -1).reshape(-1, 2).astype(np.float32)  # [H * W, 2]

    def encode(images: Tensor) -> Tensor:
        maps = tf.reshape(flatten(conv(images)), [-1, height * width])
        expected = tf.nn.softmax(maps) @ positions
        return dense(tf.reshape(expected, [-1, 2 * settings.keypoints]))

    return encode


KEYPOINTS = EncoderPlugin(factory=keypoint_encoder, settings=KeypointSettings, smallest_side=3)
