"""A policy with the critic that PPO learns beside it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.errors import SettingsError
from trainers.networks.actions import ActionDistribution
from trainers.networks.body import Body
from trainers.networks.layers import LayerBuilder, Tensor
from trainers.networks.policy_network import PolicyNetwork
from trainers.settings.network import NetworkSettings
from trainers.specs import Array, BehaviorSpec


class Sequences(NamedTuple):
    """The networks' input: B sequences of T steps, laid end to end. T is 1 without an LSTM."""

    observations: Sequence[Tensor]  # per sensor, [B * T, *shape], raw
    masks: Tensor  # [B * T, choices], 1.0 for allowed
    memory: Tensor  # [B, M], the policy's before each sequence
    critic_memory: Tensor  # [B, the critic's M]


class ValueHeads:
    """One linear estimate for each reward signal."""

    def __init__(self, layers: LayerBuilder, inputs: int, signals: Sequence[str]) -> None:
        names = ("value" if signal == "extrinsic" else f"value_{signal}" for signal in signals)
        known = len(layers.variables)
        self._heads = [layers.dense(name, inputs, 1) for name in names]
        self._variables = list(layers.variables.values())[known:]  # a kernel and a bias for each

    def __call__(self, features: Tensor) -> Tensor:
        """Map features [N, inputs] to [N, signals]."""
        return tf.concat([head(features) for head in self._heads], 1)

    def rescale(self, factors: Array, shifts: Array) -> None:
        """Multiply each signal's estimates by a factor, and then add a shift."""
        kernels, biases = self._variables[::2], self._variables[1::2]
        for kernel, bias, factor, shift in zip(kernels, biases, factors, shifts, strict=True):
            kernel.assign(kernel.numpy() * factor)
            bias.assign(bias.numpy() * factor + shift)


class OnPolicyNetwork(PolicyNetwork, ABC):
    """A policy with a state-value critic.

    Its estimates are [N, 1, signals]. A critic that also has a baseline puts that second.
    """

    value_heads: ValueHeads
    critic_memory_size: int

    @abstractmethod
    def estimates(
        self, observations: Sequence[Tensor], memory: Tensor, length: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Return each step's estimates and the critic's next memory."""

    @abstractmethod
    def __call__(self, inputs: Sequences, length: int) -> tuple[ActionDistribution, Tensor]:
        """Return each step's action distribution and estimates."""


class ActorCritic(OnPolicyNetwork):
    """An actor and a critic, with a body each or one shared. `layer_norm` is for the critic's."""

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        shared_critic: bool,
        rng: np.random.Generator,
        signals: Sequence[str] = ("extrinsic",),
        *,
        layer_norm: bool = False,
    ) -> None:
        if shared_critic and settings.critic_only:
            raise SettingsError(
                "critic_only needs a critic with a network of its own. Set shared_critic to false."
            )
        super().__init__(spec, settings, rng)
        critic = self.layers.within("critic")
        self._critic = self.body
        if not shared_critic:
            self._critic = Body(critic, spec.observations, settings, layer_norm=layer_norm)
        self.value_heads = ValueHeads(critic, self._critic.size, signals)
        self.critic_memory_size = self.memory_size

    def estimates(
        self, observations: Sequence[Tensor], memory: Tensor, length: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Return each step's value estimates and the critic's next memory."""
        features, memory = self._critic(self.normalizer(observations), memory, length)
        return self.value_heads(features)[:, None], memory

    def __call__(self, inputs: Sequences, length: int) -> tuple[ActionDistribution, Tensor]:
        """Return each step's action distribution and estimates, doing shared work once."""
        observations = self.normalizer(inputs.observations)
        features, _ = self.body(observations, inputs.memory, length)
        distribution = self.head(features, inputs.masks)
        if self._critic is not self.body:
            features, _ = self._critic(observations, inputs.critic_memory, length)
        return distribution, self.value_heads(features)[:, None]
