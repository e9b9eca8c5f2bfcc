"""A network's body: encode each sensor, then dense layers, then an optional LSTM."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import tensorflow as tf

from trainers.errors import SettingsError
from trainers.networks import attention
from trainers.networks.layers import ACTIVATIONS, LayerBuilder, MultiInputDense, Tensor
from trainers.networks.lstm import LSTM
from trainers.networks.vision import image_encoder
from trainers.settings.network import NetworkSettings
from trainers.specs import ObservationSpec

GOAL_UNITS = 64
GOAL_WIDTH = 8


def sensor_name(index: int) -> str:
    """Name a sensor's variables by its position."""
    return f"sensor_{index}"


def rms_norm(values: Tensor) -> Tensor:
    """Scale each row to a root mean square of 1: layer normalization with nothing to learn."""
    return values * tf.math.rsqrt(tf.reduce_mean(tf.square(values), 1, keepdims=True) + 1e-5)


class GoalConditioning:
    """A hypernetwork (Ha et al., 2017): goals generate the weights of the last dense layer.

    The weights are a sum of `GOAL_WIDTH` learned matrices, each times a number made from the
    goals. Mixing the matrices' outputs gives the same result without building any weights.
    """

    def __init__(self, layers: LayerBuilder, goals: Mapping[str, int], units: int) -> None:
        self._hidden = MultiInputDense(layers.within("hidden"), goals, GOAL_UNITS)
        self._mixture = layers.dense("mixture", GOAL_UNITS, GOAL_WIDTH)
        self._units = units

    def __call__(self, candidates: Tensor, goals: Mapping[str, Tensor]) -> Tensor:
        """Mix candidate outputs [N, GOAL_WIDTH * units] into [N, units]."""
        mixture = 1 + self._mixture(ACTIVATIONS["swish"](self._hidden(goals)))
        mixture = tf.reshape(mixture / GOAL_WIDTH**0.5, [-1, GOAL_WIDTH, 1])
        return tf.reduce_sum(tf.reshape(candidates, [-1, GOAL_WIDTH, self._units]) * mixture, 1)


class Body:
    """Turns normalized observations into `size` features. It skips sensors of size 0."""

    def __init__(
        self,
        layers: LayerBuilder,
        sensors: Sequence[ObservationSpec],
        settings: NetworkSettings,
        *,
        layer_norm: bool = False,
    ) -> None:
        widths = settings.widths
        used = {sensor_name(i): sensor for i, sensor in enumerate(sensors) if all(sensor.shape)}
        if not used:
            raise SettingsError("it has no observations to learn from.")
        self._images = {
            name: image_encoder(layers.within(name), s.shape, settings)
            for name, s in used.items()
            if s.kind == "image"
        }
        entities = {name: s.shape[1] for name, s in used.items() if s.kind == "entities"}
        sizes = {
            name: widths[0] if s.kind == "image" else s.shape[0]
            for name, s in used.items()
            if name not in entities
        }
        goals = {name: size for name, size in sizes.items() if used[name].is_goal}
        self._entity_sensors = list(entities)
        self._attention = None
        if entities:
            self._attention = attention.EntityEncoder(layers.within("attention"), entities, sizes)
            sizes["attention"] = attention.WIDTH

        outputs = list(widths)
        self._conditioning = None
        if goals and settings.goal_conditioning_type == "hyper":
            self._conditioning = GoalConditioning(layers.within("goal"), goals, widths[-1])
            outputs[-1] *= GOAL_WIDTH
        self._first = MultiInputDense(layers.within("dense_0"), sizes, outputs[0])
        self._others = [
            layers.dense(f"dense_{index}", inputs, units)
            for index, (inputs, units) in enumerate(pairwise(outputs), 1)
        ]
        activation = ACTIVATIONS[settings.activation]
        self._activation: Callable[[Tensor], Tensor] = (
            (lambda x: activation(rms_norm(x))) if layer_norm else activation
        )

        self.memory_size = settings.memory.memory_size if settings.memory else 0
        self._recurrent = None
        if self.memory_size:
            self._recurrent = LSTM(layers.within("lstm"), widths[-1], self.memory_size)
        self.size = self._recurrent.units if self._recurrent else widths[-1]

    def __call__(
        self, observations: Sequence[Tensor], memory: Tensor, length: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Run B sequences of `length` steps, laid end to end, from their first memory [B, M].

        Observations are [B * T, *shape]. Returns features and each step's next memory.
        """
        features = self._encode(observations)
        if not self._recurrent:
            return features, features[:, :0]
        return self._recurrent(features, memory, length)

    def _encode(self, observations: Sequence[Tensor]) -> Tensor:
        inputs = {sensor_name(index): values for index, values in enumerate(observations)}
        inputs |= {name: encode(inputs[name]) for name, encode in self._images.items()}
        if self._attention:
            entities = {name: inputs[name] for name in self._entity_sensors}
            inputs["attention"] = self._attention(entities, inputs)
        hidden = self._first(inputs)
        for layer in self._others:
            hidden = layer(self._activation(hidden))
        if self._conditioning:
            hidden = self._conditioning(hidden, inputs)
        return self._activation(hidden)
