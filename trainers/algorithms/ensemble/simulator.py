"""Playing the policy inside the models: B rollouts of T steps.

No rollout is cut short. Each step has a probability that play goes on, which discounts the rest.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ensemble.models import DynamicsEnsemble, Prediction
from trainers.envs.base import Actions
from trainers.errors import SettingsError
from trainers.networks.actions import ActionDistribution
from trainers.networks.actor_critic import ActorCritic, Sequences
from trainers.networks.layers import Tensor
from trainers.specs import Array

LEAST_LEAK = 1e-3  # stands in for 1 - gamma when nothing is discounted


class RolloutNoise(NamedTuple):
    """All that is random about some rollouts, so that two policies can be given the same."""

    starts: Tensor  # [B, S]
    normal: Tensor  # [T, B, continuous]
    gumbel: Tensor  # [T, B, choices]
    seats: Tensor  # [T, B], an order of the rollouts; the first B / K go to the first model
    places: Tensor  # [T, B], where each rollout is in that order


class ModelRollouts(NamedTuple):
    """What happened at each step."""

    next_states: Tensor  # [T, B, S]
    continuous: Tensor  # [T, B, continuous], as sampled
    discrete: Tensor  # [T, B, branches]
    rewards: Tensor  # [T, B]
    going_on: Tensor  # [T, B], the probability that the episode did not end

    @property
    def reached(self) -> Tensor:
        """Give the probability [T, B] that each step is played at all."""
        return tf.math.cumprod(self.going_on, exclusive=True)


class ImaginedSteps(NamedTuple):
    """N = T * B steps to learn from, with the first step of every rollout first."""

    states: Tensor  # [N, S]
    continuous: Tensor  # [N, continuous]
    discrete: Tensor  # [N, branches]
    log_probs: Tensor  # [N, components]
    values: Tensor  # [N]
    returns: Tensor  # [N]
    reached: Tensor  # [N]


def lambda_returns(rewards: Tensor, next_values: Tensor, discounts: Tensor, lambd: float) -> Tensor:
    """Map arrays [T, B] to λ-returns [T, B], which end in the last of `next_values`."""

    def earlier(future: Tensor, step: Tensor) -> Tensor:
        reward, next_value, discount = step
        return reward + discount * ((1 - lambd) * next_value + lambd * future)

    return tf.scan(earlier, (rewards, next_values, discounts), next_values[-1], reverse=True)


class ModelSimulator:
    """Joins a policy to the models. Its tensor methods can be compiled and differentiated."""

    def __init__(
        self, context: TrainerContext, network: ActorCritic, models: DynamicsEnsemble
    ) -> None:
        self.network, self._models, self._rng = network, models, context.rng
        self._settings, self._signal = (
            context.settings.ensemble,
            context.settings.signals["extrinsic"],
        )
        self._actions, self._reward_function = context.spec.actions, context.reward_function
        sensors = [sensor.shape[0] for sensor in context.spec.observations]
        self._sizes = [*sensors, sum(self._actions.branches)]
        self._reward_scale = tf.Variable(self._signal.strength, dtype=tf.float32)
        self._reward_range = tf.Variable([0.0, 0.0])
        self._leak = max(1 - self._signal.gamma, LEAST_LEAK)
        self._expected = tf.function(self._expect, jit_compile=True, autograph=False)
        if self._reward_function:
            self._try_reward_function()

    def rescale(self, rewards: Array) -> None:
        """Note the real rewards' range. With `normalize_rewards`, bring returns to about ten."""
        self._reward_range.assign([min(rewards.min(), 0), max(rewards.max(), 0)])
        size = math.sqrt(np.square(rewards, dtype=np.float64).mean())
        if self._settings.normalize_rewards and size:
            self._reward_scale.assign(self._signal.strength * math.sqrt(self._leak) / size)

    def draw(self, states: Array, steps: int) -> RolloutNoise:
        """Draw at least `steps` steps of rollouts from some of `states`, mixing the models."""
        length, models = self._settings.rollout_length, self._models.count
        count = math.ceil(steps / length / models) * models
        seats = self._rng.permuted(np.tile(np.arange(count), (length, 1)), axis=1)
        return self._draw(self._rng.choice(states, count), seats)

    def draw_for_each_model(self, starts: Array) -> RolloutNoise:
        """Draw `vote_length` steps from every start in every model, which it never leaves."""
        starts = np.tile(starts, (self._models.count, 1))
        return self._draw(starts, np.tile(np.arange(len(starts)), (self._settings.vote_length, 1)))

    def expected_rewards(self, draw: RolloutNoise) -> Array:
        """Play what `draw_for_each_model` gave, for the rewards [T, K, starts]."""
        rewards: Array = self._expected(draw).numpy()
        return rewards.reshape(len(rewards), self._models.count, -1)

    def scores(self, draw: RolloutNoise) -> Array:
        """Give each model's mean discounted return [K]. The critic has no say in it."""
        rewards = self.expected_rewards(draw).mean(2, dtype=np.float64)
        scores: Array = self._signal.gamma ** np.arange(len(rewards)) @ rewards
        return self._signal.strength * scores

    def inputs(self, states: Tensor) -> Sequences:
        """Lay out states [..., S] for the networks."""
        *observations, masks = tf.split(states, self._sizes, -1)
        return Sequences(observations, masks, states[..., :0], states[..., :0])

    def policy(self, states: Tensor) -> ActionDistribution:
        """Give the policy in states [N, S]."""
        inputs = self.inputs(states)
        return self.network.policy(inputs.observations, inputs.masks, inputs.memory)[0]

    def values(self, states: Tensor) -> Tensor:
        """Give the critic's values [N] of states [N, S]."""
        inputs = self.inputs(states)
        return self.network.estimates(inputs.observations, inputs.memory)[0][:, 0, 0]

    def imagine(self, draw: RolloutNoise) -> ImaginedSteps:
        """Play rollouts, and value their steps with the critic standing in for the rest."""
        rollouts = self.roll_out(draw)
        length, count = rollouts.rewards.shape
        visited = _flat(tf.concat([draw.starts[None], rollouts.next_states], 0))
        values = tf.reshape(self.values(visited), [length + 1, count])
        # Rollouts end in states that the critic never learns from, where its errors would feed
        # on themselves. No value is believed that the rewards could not add up to.
        rewards = tf.concat([self._reward_range, _flat(rollouts.rewards)], 0)
        ignore_done = tf.stop_gradient(rewards) * self._reward_scale / self._leak
        returns = lambda_returns(
            rollouts.rewards * self._reward_scale,
            tf.clip_by_value(values[1:], tf.reduce_min(ignore_done), tf.reduce_max(ignore_done)),
            self._signal.gamma * rollouts.going_on,
            self._settings.lambd,
        )
        states, taken = visited[:-count], (_flat(rollouts.continuous), _flat(rollouts.discrete))
        log_probs = self.policy(states).log_probs(*taken)
        return ImaginedSteps(
            states, *taken, log_probs, *map(_flat, (values[:-1], returns, rollouts.reached))
        )

    def roll_out(self, draw: RolloutNoise) -> ModelRollouts:
        """Play all steps in one loop."""
        count = draw.starts.shape[0]
        before = ModelRollouts(
            draw.starts, *self._no_actions(count), tf.zeros(count), tf.zeros(count)
        )
        rollouts: ModelRollouts = tf.scan(self._step, tuple(draw[1:]), before)
        return rollouts

    def _step(self, before: ModelRollouts, chance: tuple[Tensor, ...]) -> ModelRollouts:
        normal, gumbel, seats, places = chance
        states, count = before.next_states, seats.shape[0]
        policy = self.policy(states)
        sampled = zip(policy.sample(normal, gumbel), self._no_actions(count), strict=True)
        continuous, discrete = (absent if taken is None else taken for taken, absent in sampled)
        played = self.network.to_game(continuous)
        actions = self.network.action_features(played, discrete)
        if policy.branches:  # a choice passes its gradient straight through to its probability
            soft = tf.concat([tf.zeros_like(played), *map(tf.nn.softmax, policy.branches)], 1)
            actions += soft - tf.stop_gradient(soft)

        def seated(values: Tensor) -> Tensor:
            return tf.reshape(tf.gather(values, seats), [self._models.count, -1, values.shape[1]])

        predicted = self._models.predict(seated(states), seated(actions))
        next_states, rewards, endings = Prediction(
            *(tf.gather(_flat(p), places) for p in predicted)
        )
        if self._reward_function:
            rewards = self._known_rewards(states, Actions(played, discrete), next_states)
        return ModelRollouts(next_states, continuous, discrete, rewards, 1 - endings)

    def _expect(self, draw: RolloutNoise) -> Tensor:
        rollouts = self.roll_out(draw)
        return rollouts.rewards * rollouts.reached

    def _draw(self, starts: Array, seats: Array) -> RolloutNoise:
        rng, actions = self._rng, self._actions
        return RolloutNoise(
            starts,
            rng.standard_normal((*seats.shape, actions.continuous), np.float32),
            rng.gumbel(size=(*seats.shape, sum(actions.branches))).astype(np.float32),
            seats.astype(np.int32),
            seats.argsort(1).astype(np.int32),
        )

    def _no_actions(self, count: int) -> tuple[Tensor, Tensor]:
        continuous, branches = self._actions.continuous, len(self._actions.branches)
        return tf.zeros([count, continuous]), tf.zeros([count, branches], tf.int32)

    def _known_rewards(self, states: Tensor, actions: Actions, next_states: Tensor) -> Tensor:
        assert self._reward_function
        seen, following = (self.inputs(each).observations for each in (states, next_states))
        return tf.cast(self._reward_function(seen, actions, following), tf.float32)

    def _try_reward_function(self, count: int = 7) -> None:
        """Compile the user's function alone, so that a fault in it is told at start-up."""
        states = tf.zeros([count, sum(self._sizes)])
        compiled = tf.function(self._known_rewards, jit_compile=True, autograph=False)
        try:
            shape = tuple(compiled(states, Actions(*self._no_actions(count)), states).shape)
        except Exception as error:
            raise SettingsError(
                "its reward function must take (observations, actions, next_observations) and "
                f"use only TensorFlow operations, but it raised {type(error).__name__}: {error}"
            ) from error
        if shape != (count,):
            raise SettingsError(
                f"its reward function must give one number for each step: for {count} steps, "
                f"the shape {(count,)} and not {shape}."
            )


def _flat(values: Tensor) -> Tensor:
    """Join the first two axes."""
    first, second, *rest = values.shape
    return tf.reshape(values, [first * second, *rest])
