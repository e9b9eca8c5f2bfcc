"""MA-POCA: PPO with a critic that sees the agent's whole group (Cohen et al., 2022)."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ppo import build_ppo
from trainers.events import Updated
from trainers.networks.actions import ActionDistribution
from trainers.networks.actor_critic import OnPolicyNetwork, Sequences, ValueHeads
from trainers.networks.attention import HEADS, AttentionPool
from trainers.networks.body import Body
from trainers.networks.layers import Tensor
from trainers.rollout.trajectory import GroupmateSteps, Trajectory
from trainers.settings.auto import PPO_ONLY
from trainers.settings.behavior import PPOHyperparameters
from trainers.settings.network import NetworkSettings
from trainers.specs import Array, BehaviorSpec, ObservationSpec

# XLA takes about 5 s to compile this critic, and then saves about 2.5 ms of each gradient step.
STEPS_WORTH_COMPILING = 2000


class GroupActorCritic(OnPolicyNetwork):
    """Estimates [N, 2, signals]: the group's value, and this agent's counterfactual baseline.

    The value sees what every member observes. The baseline also sees what the others did, so an
    advantage against it credits the agent with its own action alone.

    The critic's inputs follow the agent's own observations in one list: its G groupmates'
    observations [N, G, *shape] per sensor, their continuous and discrete actions [N, G, size],
    and who is present [N, 1 + G], the agent first.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        rng: np.random.Generator,
        signals: Sequence[str] = ("extrinsic",),
    ) -> None:
        super().__init__(spec, settings, rng)
        critic = self.layers.within("critic")
        self._width = width = HEADS * math.ceil(settings.widths[0] / HEADS)
        one_layer = settings.model_copy(update={"hidden_units": (width,), "memory": None})
        self._member = Body(critic.within("member"), spec.observations, one_layer)
        actions = spec.actions.continuous + sum(spec.actions.branches)
        self._action = critic.dense("action", actions, width)
        self._pool = AttentionPool(critic.within("attention"), width)
        self._trunk = Body(critic.within("group"), [ObservationSpec((width + 1,))], settings)
        self.value_heads = ValueHeads(critic, self._trunk.size, signals)
        self.critic_memory_size = 2 * self.memory_size

    def estimates(
        self, observations: Sequence[Tensor], memory: Tensor, length: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Return each step's estimates and the critic's next memory."""
        sensors = len(self.spec.observations)
        *per_sensor, continuous, discrete, present = observations
        members = [
            tf.reshape(tf.concat([own[:, None], groupmates], 1), [-1, *own.shape[1:]])
            if all(own.shape[1:])
            else own
            for own, groupmates in zip(per_sensor[:sensors], per_sensor[sensors:], strict=True)
        ]
        features, _ = self._member(self.normalizer(members), None)
        features = tf.reshape(features, [-1, present.shape[1], self._width])
        actions = self._action(self.action_features(self.to_game(continuous), discrete))
        with_actions = features + tf.pad(actions, [(0, 0), (1, 0), (0, 0)])

        # The value and the baseline share every weight, so they run as one batch.
        present = tf.concat([present, present], 0)
        pooled = self._pool(tf.concat([features, with_actions], 0), 1 - present)
        size = tf.math.log(tf.reduce_sum(present, 1, keepdims=True))
        memory = tf.concat(tf.split(memory, 2, 1), 0) if self.memory_size else None
        features, memory = self._trunk([tf.concat([pooled, size], 1)], memory, length)
        return tf.stack(tf.split(self.value_heads(features), 2), 1), tf.concat(
            tf.split(memory, 2), 1
        )

    def __call__(self, inputs: Sequences, length: int) -> tuple[ActionDistribution, Tensor]:
        """Return each step's action distribution and estimates."""
        own = inputs.observations[: len(self.spec.observations)]
        distribution, _ = self.policy(own, inputs.masks, inputs.memory, length)
        return distribution, self.estimates(inputs.observations, inputs.critic_memory, length)[0]


class POCATrainer:
    """Hands PPO each trajectory as the group's: everyone's observations, and everyone's rewards."""

    def __init__(self, context: TrainerContext) -> None:
        settings, own = context.settings, context.settings.hyperparameters
        self.network = GroupActorCritic(
            context.spec, settings.network_settings, context.rng, list(settings.signals)
        )
        ppo = PPOHyperparameters.model_validate(dict(own) | (PPO_ONLY if own.auto else {}))
        settings = settings.model_copy(update={"hyperparameters": ppo})
        gradient_steps = settings.planned_steps * ppo.num_epoch / ppo.batch_size
        use_xla = context.use_xla and (own.auto or gradient_steps > STEPS_WORTH_COMPILING)
        self._ppo = build_ppo(context._replace(settings=settings, use_xla=use_xla), self.network)
        self.parts, self.stores = self._ppo.parts, self._ppo.stores
        self.normalizes_first = self._ppo.normalizes_first
        self._max_groupmates = 1  # it only grows, since each new number compiles the update again

    @property
    def update_interval(self) -> int:
        """PPO's interval."""
        return self._ppo.update_interval

    def compile(self) -> None:
        """Do nothing: the update's shapes depend on the groups, which are not known yet."""

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Learn from a buffer."""
        groups = [(each, each.groupmates) for each in trajectories if each.groupmates]
        sizes = (groupmates.present.shape[1] for _, groupmates in groups)
        self._max_groupmates = max(self._max_groupmates, *sizes)
        return self._ppo.update([as_group(*group, self._max_groupmates) for group in groups], step)


def as_group(trajectory: Trajectory, groupmates: GroupmateSteps, size: int) -> Trajectory:
    """Append the inputs of `GroupActorCritic`, padded to `size` groupmates, and add their rewards.

    An agent that leaves while its group plays on bootstraps from those who remain. This is
    posthumous credit assignment: it gets credit for a reward that comes after it has gone.
    """

    def padded(values: Array) -> Array:
        if values.shape[1] == size:
            return values
        wide = np.zeros((len(values), size, *values.shape[2:]), values.dtype)
        wide[:, : values.shape[1]] = values
        return wide

    present = np.ones((trajectory.steps + 1, 1 + size), np.float32)
    present[:, 1:] = padded(groupmates.present)
    outlived = trajectory.ending == "terminal" and groupmates.present[-1].any()
    present[-1, 0] = not outlived
    theirs = map(padded, (*groupmates.observations, groupmates.continuous, groupmates.discrete))
    return trajectory._replace(
        ending="interrupted" if outlived else trajectory.ending,
        observations=[*trajectory.observations, *theirs, present],
        rewards=trajectory.rewards + groupmates.rewards,
    )
