"""SAC's networks: a squashed policy, two Q-functions, a value function and its slow copy."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import keras
import numpy as np
import tensorflow as tf

from trainers.networks.body import Body, sensor_name
from trainers.networks.layers import ACTIVATIONS, Layers, Merge, Tensor
from trainers.networks.policy_network import PolicyNetwork
from trainers.settings.behavior import NetworkSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec


class Critic:
    """Values steps for each signal and discrete choice, given the continuous actions.

    With no actions it is a value function. Continuous actions join plain vectors at the first
    layer. Any other body runs once for all actions, which join it in one more layer. That also
    keeps actions that were never taken out of the LSTM's history.
    """

    def __init__(
        self,
        layers: Layers,
        sensors: Sequence[ObservationSpec],
        actions: ActionSpec,
        settings: NetworkSettings,
        signals: Sequence[str],
    ) -> None:
        plain = not settings.memory and all(s.kind == "vector" and not s.is_goal for s in sensors)
        self._body = None if plain and actions.continuous else Body(layers, sensors, settings)
        if self._body:
            name, sizes, widths = "join", {"body": self._body.size}, settings.widths[-1:]
        else:
            sizes = {sensor_name(i): s.shape[0] for i, s in enumerate(sensors) if s.shape[0]}
            name, widths = "dense_0", settings.widths
        self._join = None
        if actions.continuous:
            sizes["actions"] = actions.continuous
            self._join = Merge(layers.within(name), sizes, widths[0])
        self._others = [
            layers.dense(f"dense_{index}", inputs, units)
            for index, (inputs, units) in enumerate(pairwise(widths), 1)
        ]
        self._activation = ACTIVATIONS[settings.activation]
        features, outputs = widths[-1] if self._join else sizes["body"], sum(actions.branches) or 1
        self._heads = [layers.dense(f"head/{signal}", features, outputs) for signal in signals]

    def __call__(self, observations: Sequence[Tensor], length: int) -> Callable[[Tensor], Tensor]:
        """Read B sequences of prepared observations [B * T, *shape], from a blank memory.

        The result maps continuous actions [N, continuous] to [N, signals, choices or 1].
        """
        inputs = {sensor_name(index): values for index, values in enumerate(observations)}
        if self._body:
            memory = tf.zeros((observations[0].shape[0] // length, self._body.memory_size))
            inputs["body"], _ = self._body(observations, memory, length)

        def value(continuous: Tensor) -> Tensor:
            if self._join:
                features = self._activation(self._join(inputs | {"actions": continuous}))
            else:
                features = inputs["body"]
            for layer in self._others:
                features = self._activation(layer(features))
            return tf.stack([head(features) for head in self._heads], 1)

        return value


class SoftActorCritic(PolicyNetwork):
    """The networks of Haarnoja et al., 2018, "Soft actor-critic", as ML-Agents has them."""

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        rng: np.random.Generator,
        signals: Sequence[str],
    ) -> None:
        super().__init__(spec, settings, rng, squashed=True)

        def critic(name: str, actions: ActionSpec) -> Critic:
            return Critic(self.layers.within(name), spec.observations, actions, settings, signals)

        self.twins = critic("q1", spec.actions), critic("q2", spec.actions)
        self._value, self._target = critic("value", ActionSpec()), critic("target", ActionSpec())
        self.move_target(1.0)

    def within(self, *names: str) -> dict[str, keras.Variable]:
        """Give the weights of some of "actor", "q1", "q2", "value" and "target"."""
        return {name: v for name, v in self.trainable.items() if name.split("/")[0] in names}

    def values(self, observations: Sequence[Tensor], length: int) -> Tensor:
        """Value prepared observations [B * T, *shape]: [B * T, signals]."""
        return self._value(observations, length)(None)[..., 0]

    def next_values(self, windows: Sequence[Tensor]) -> Tensor:
        """Have the target value all but the first of raw observations [B, T + 1, *shape]."""
        length = windows[0].shape[1] - 1
        read = length + 1 if self.memory_size else length
        seen = self.normalizer([end_to_end(window[:, -read:]) for window in windows])
        values = self._target(seen, read)(None)
        return end_to_end(tf.reshape(values, [-1, read, values.shape[1]])[:, -length:])

    def move_target(self, tau: float) -> None:
        """Move the target a share of the way to the value function."""
        pairs = zip(self.within("target").values(), self.within("value").values(), strict=True)
        for target, value in pairs:
            target.assign((1 - tau) * target + tau * value)


def end_to_end(sequences: Tensor) -> Tensor:
    """Reshape [B, T, ...] to [B * T, ...]."""
    count, length, *rest = sequences.shape
    return tf.reshape(sequences, [count * length, *rest])
