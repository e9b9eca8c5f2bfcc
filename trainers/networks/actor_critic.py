"""A brain's policy and critic."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainers.arrays import Array
from trainers.networks.actions import ActionDistribution, ActionHead
from trainers.networks.body import Body, sensor_name
from trainers.networks.layers import Layers, Tensor
from trainers.networks.normalizer import Normalizer
from trainers.settings.behavior import NetworkSettings
from trainers.specs import BehaviorSpec


class Sequences(NamedTuple):
    """The networks' input: B sequences of T steps, laid end to end. T is 1 without an LSTM."""

    observations: Sequence[Tensor]  # per sensor, [B * T, *shape], raw
    masks: Tensor  # [B * T, choices], 1.0 for allowed
    memory: Tensor  # [B, M], the policy's before each sequence
    critic_memory: Tensor  # [B, M]


class ActorCritic:
    """Two bodies of the same shape, or one that is shared, under an action and a value head."""

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        shared_critic: bool,
        rng: np.random.Generator,
    ) -> None:
        self.spec, self.settings = spec, settings
        layers = Layers(rng)
        actor, critic = layers.within("actor"), layers.within("critic")
        sensors = spec.observations
        self.normalizer = Normalizer(layers.within("normalizer"), sensors, settings.normalize)
        self._actor = Body(actor, sensors, settings)
        self._actions = ActionHead(
            actor.within("head"), self._actor.size, spec.actions, settings.initial_log_sigma
        )
        self.policy_variables = dict(layers.variables)
        self._critic = self._actor if shared_critic else Body(critic, sensors, settings)
        self._value = critic.dense("value", self._critic.size, 1)
        self.trainable = {name: v for name, v in layers.variables.items() if v.trainable}
        self.memory_size = self._actor.memory_size

    def policy(
        self, observations: Sequence[Tensor], masks: Tensor, memory: Tensor, length: int = 1
    ) -> tuple[ActionDistribution, Tensor]:
        """Give each step's action distribution and next memory."""
        features, memory = self._actor(self.normalizer(observations), memory, length)
        return self._actions(features, masks), memory

    def values(
        self, observations: Sequence[Tensor], memory: Tensor, length: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Give each step's value [B * T] and the critic's next memory."""
        features, memory = self._critic(self.normalizer(observations), memory, length)
        return self._value(features)[:, 0], memory

    def __call__(self, inputs: Sequences, length: int) -> tuple[ActionDistribution, Tensor]:
        """Give each step's action distribution and value, doing shared work once."""
        observations = self.normalizer(inputs.observations)
        features, _ = self._actor(observations, inputs.memory, length)
        distribution = self._actions(features, inputs.masks)
        if self._critic is not self._actor:
            features, _ = self._critic(observations, inputs.critic_memory, length)
        return distribution, self._value(features)[:, 0]

    def arrays(self) -> dict[str, Array]:
        """Copy out the weights and the normalizer's moments, by name."""
        moments = {_moments_name(i): m for i, m in self.normalizer.moments.items()}
        return {name: variable.numpy() for name, variable in self.trainable.items()} | moments

    def assign(self, arrays: Mapping[str, Array]) -> None:
        """Take back what `arrays` gave."""
        for name, variable in self.trainable.items():
            variable.assign(arrays[name])
        self.normalizer.set_moments({i: arrays[_moments_name(i)] for i in self.normalizer.moments})


def _moments_name(index: int) -> str:
    return f"normalizer/{sensor_name(index)}/moments"
