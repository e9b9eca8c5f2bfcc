"""SAC's networks: a squashed policy, two Q-functions, a value function and its target."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import tensorflow as tf

from trainers.algorithms.optimize import flatten_steps, polyak_update
from trainers.networks.body import Body, sensor_name
from trainers.networks.layers import ACTIVATIONS, LayerBuilder, MultiInputDense, Tensor
from trainers.networks.policy_network import PolicyNetwork
from trainers.settings.network import NetworkSettings
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec


class Trunk:
    """The critics' shared encoder. It outputs named features of `sizes`, for layers of `widths`.

    Plain vectors pass through, and leave each critic all its layers. Any other body is too costly
    to run for each critic and action, so it runs once and leaves them one layer. That also keeps
    actions that were never taken out of the LSTM's history.
    """

    def __init__(
        self, layers: LayerBuilder, sensors: Sequence[ObservationSpec], settings: NetworkSettings
    ) -> None:
        plain = not settings.memory and all(s.kind == "vector" and not s.is_goal for s in sensors)
        self._body = None if plain else Body(layers, sensors, settings)
        vectors = {sensor_name(i): s.shape[0] for i, s in enumerate(sensors) if s.shape[0]}
        self.sizes = {"body": self._body.size} if self._body else vectors
        self.widths = settings.widths[-1:] if self._body else settings.widths
        self.activation = ACTIVATIONS[settings.activation]

    def __call__(self, observations: Sequence[Tensor], length: int) -> dict[str, Tensor]:
        """Encode B sequences of normalized observations [B * T, *shape], from zero memory."""
        if not self._body:
            return {sensor_name(index): values for index, values in enumerate(observations)}
        memory = tf.zeros((observations[0].shape[0] // length, self._body.memory_size))
        return {"body": self._body(observations, memory, length)[0]}


class Critic:
    """A Q-function with a head for each reward signal or, with no actions, a value function."""

    def __init__(
        self, layers: LayerBuilder, trunk: Trunk, actions: ActionSpec, signals: Sequence[str]
    ) -> None:
        widths, outputs = trunk.widths, sum(actions.branches) or 1
        sizes = trunk.sizes | ({"actions": actions.continuous} if actions.continuous else {})
        self._first = MultiInputDense(layers.within("dense_0"), sizes, widths[0])
        self._others = [
            layers.dense(f"dense_{index}", inputs, units)
            for index, (inputs, units) in enumerate(pairwise(widths), 1)
        ]
        self._heads = [layers.dense(f"head/{signal}", widths[-1], outputs) for signal in signals]
        self._activation = trunk.activation

    def __call__(self, features: Mapping[str, Tensor], continuous: Tensor = None) -> Tensor:
        """Map a trunk's features and actions [N, continuous] to [N, signals, choices or 1]."""
        hidden = self._activation(self._first({**features, "actions": continuous}))
        for layer in self._others:
            hidden = self._activation(layer(hidden))
        return tf.stack([head(hidden) for head in self._heads], 1)


class SoftActorCritic(PolicyNetwork):
    """The networks of Haarnoja et al., 2018, "Soft actor-critic", which ML-Agents has too."""

    CRITICS = "trunk", "q1", "q2", "value"  # the scopes of their variables

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        rng: np.random.Generator,
        signals: Sequence[str],
    ) -> None:
        super().__init__(spec, settings, rng, squashed=True)
        scope = self.layers.within
        self.trunk = Trunk(scope("trunk"), spec.observations, settings)
        self.q_networks = [
            Critic(scope(q), self.trunk, spec.actions, signals) for q in ("q1", "q2")
        ]
        self.value = Critic(scope("value"), self.trunk, ActionSpec(), signals)
        self._target_trunk = Trunk(scope("target_trunk"), spec.observations, settings)
        self._target_value = Critic(
            scope("target_value"), self._target_trunk, ActionSpec(), signals
        )
        self.update_target(1.0)

    def next_values(self, windows: Sequence[Tensor]) -> Tensor:
        """Map raw observations [B, T + 1, *shape] to next target values [B * T, signals]."""
        length = windows[0].shape[1] - 1
        steps = length + 1 if self.memory_size else length
        observations = self.normalizer([flatten_steps(window[:, -steps:]) for window in windows])
        values = self._target_value(self._target_trunk(observations, steps))
        return flatten_steps(tf.reshape(values, [-1, steps, values.shape[1]])[:, -length:])

    def update_target(self, tau: float) -> None:
        """Move the target network towards the value function."""
        polyak_update(self, tau, "trunk", "value")
