"""The policy network, which every trainer shares."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from trainers.networks.actions import ActionDistribution, ActionHead, scale_for_game
from trainers.networks.body import Body
from trainers.networks.layers import LayerBuilder, Tensor, VariableReader
from trainers.networks.normalizer import Normalizer
from trainers.networks.transfer import moments_name, with_raw_moments
from trainers.policies.snapshot import Exploration
from trainers.settings.network import ACTION_SCALE, NetworkSettings
from trainers.specs import Array, BehaviorSpec, ObservationSpec


class PolicyNetwork:
    """A normalizer, a body and an action head. A subclass adds its critics to `layers`.

    A `squashed` policy is SAC's: its deviation depends on the state, and the game gets tanh(a).
    The body is given every sensor, and ignores those that are `critic_only`.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        rng: np.random.Generator,
        *,
        squashed: bool = False,
    ) -> None:
        self.spec, self.settings, self.squashed = spec, settings, squashed
        self.layers = LayerBuilder(rng)
        actor, sensors = self.layers.within("actor"), spec.observations
        self.normalizer = Normalizer(self.layers.within("normalizer"), sensors, settings.normalize)
        ignored = settings.critic_only_indices(spec)
        observed = [ObservationSpec((0,)) if i in ignored else s for i, s in enumerate(sensors)]
        self.body = Body(actor, observed, settings)
        self.head = ActionHead(
            actor.within("head"), self.body.size, spec.actions, settings.initial_log_sigma, squashed
        )
        self.policy_variables = dict(self.layers.variables)
        self.memory_size = self.body.memory_size
        self.exploration = Exploration()  # for its next `Snapshot`; a trainer may set it

    @property
    def trainable(self) -> dict[str, keras.Variable]:
        """The weights by name. The policy's begin with "actor/"."""
        return {name: v for name, v in self.layers.variables.items() if v.trainable}

    def policy(
        self, observations: Sequence[Tensor], masks: Tensor, memory: Tensor, length: int = 1
    ) -> tuple[ActionDistribution, Tensor]:
        """Return each step's action distribution and next memory, from raw observations."""
        features, memory = self.body(self.normalizer(observations), memory, length)
        return self.head(features, masks), memory

    def to_game(self, sampled: Tensor) -> Tensor:
        """Turn continuous actions as sampled into those that the game gets."""
        if self.squashed:
            return tf.tanh(sampled)
        return scale_for_game(sampled) if self.settings.scale_actions else tf.identity(sampled)

    def from_game(self, played: Tensor) -> Tensor:
        """Invert `to_game`, within its limits."""
        if self.squashed:
            return tf.atanh(tf.clip_by_value(played, -0.999, 0.999))
        return ACTION_SCALE * played if self.settings.scale_actions else played

    def action_features(self, played: Tensor, discrete: Tensor) -> Tensor:
        """Join the game's continuous actions with one-hot choices, along the last axis."""
        branches = enumerate(self.spec.actions.branches)
        return tf.concat([played, *(tf.one_hot(discrete[..., i], n) for i, n in branches)], -1)

    @cached_property
    def read_weights(self) -> VariableReader:
        """A function that copies out `trainable`, to which nothing may be added afterwards."""
        return VariableReader(self.trainable)

    def state_dict(self) -> dict[str, Array]:
        """Copy out the weights and the normalizer's moments, by name."""
        moments = {moments_name(i): m for i, m in self.normalizer.moments.items()}
        return self.read_weights() | moments

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Load what `state_dict` returned."""
        arrays = with_raw_moments(arrays, self.spec)
        for name, variable in self.trainable.items():
            variable.assign(arrays[name])
        self.normalizer.set_moments({i: arrays[moments_name(i)] for i in self.normalizer.moments})

    def policy_arrays(self) -> dict[str, Array]:
        """Copy out what a snapshot needs."""
        return {name: variable.numpy() for name, variable in self.policy_variables.items()}
