"""Rolling out the policy in the dynamics models: B rollouts of T steps.

No rollout is cut short. Each step has a probability that play goes on, which discounts the rest.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ensemble.models import DynamicsEnsemble, Prediction
from trainers.algorithms.optimize import flatten_steps
from trainers.envs.base import Actions
from trainers.errors import SettingsError
from trainers.networks.actions import ActionDistribution
from trainers.networks.actor_critic import ActorCritic, Sequences
from trainers.networks.layers import Tensor
from trainers.specs import Array

MIN_DECAY = 1e-3  # the least 1 - gamma, so that returns have a bound


class RolloutNoise(NamedTuple):
    """All that is random about some rollouts, so that two policies can be given the same."""

    starts: Tensor  # [B, S]
    normal: Tensor  # [T, B, continuous]
    gumbel: Tensor  # [T, B, choices]
    order: Tensor  # [T, B], an order of the rollouts; the first B / K go to the first model
    inverse_order: Tensor  # [T, B], where each rollout is in that order


class ModelRollouts(NamedTuple):
    """What happened at each step."""

    next_states: Tensor  # [T, B, S]
    continuous: Tensor  # [T, B, continuous], as sampled
    discrete: Tensor  # [T, B, branches]
    rewards: Tensor  # [T, B]
    continues: Tensor  # [T, B], the probability that the episode did not end

    @property
    def reached(self) -> Tensor:
        """The probability [T, B] that each step is played at all."""
        return tf.math.cumprod(self.continues, exclusive=True)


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
    """Map arrays [T, B] to TD(λ) returns (GAE plus the values), bootstrapped at the last step."""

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
        self._settings = context.settings.ensemble
        self._signal = context.settings.signals["extrinsic"]
        self._actions, self._reward_function = context.spec.actions, context.reward_function
        sensors = [sensor.shape[0] for sensor in context.spec.observations]
        self._sizes = [*sensors, sum(self._actions.branches)]
        self._reward_scale = tf.Variable(self._signal.strength, dtype=tf.float32)
        self._reward_range = tf.Variable([0.0, 0.0])
        self._decay = max(1 - self._signal.gamma, MIN_DECAY)
        self._expected = tf.function(self._expect, jit_compile=True, autograph=False)
        if self._reward_function:
            self._try_reward_function()

    def rescale(self, rewards: Array) -> None:
        """Note the real rewards' range. With `normalize_rewards`, bring returns to about ten."""
        self._reward_range.assign([min(rewards.min(), 0), max(rewards.max(), 0)])
        size = math.sqrt(np.square(rewards, dtype=np.float64).mean())
        if self._settings.normalize_rewards and size:
            self._reward_scale.assign(self._signal.strength * math.sqrt(self._decay) / size)

    def sample_noise(self, states: Array, steps: int) -> RolloutNoise:
        """Set up at least `steps` steps from some of `states`, each in a random model."""
        length, models = self._settings.rollout_length, self._models.count
        count = math.ceil(steps / length / models) * models
        order = self._rng.permuted(np.tile(np.arange(count), (length, 1)), axis=1)
        return self._noise(self._rng.choice(states, count), order)

    def sample_noise_per_model(self, starts: Array) -> RolloutNoise:
        """Set up `vote_length` steps from every start in every model, which it never leaves."""
        starts = np.tile(starts, (self._models.count, 1))
        return self._noise(starts, np.tile(np.arange(len(starts)), (self._settings.vote_length, 1)))

    def expected_rewards(self, noise: RolloutNoise) -> Array:
        """Return the rewards [T, K, starts] of the rollouts of `sample_noise_per_model`."""
        rewards: Array = self._expected(noise).numpy()
        return rewards.reshape(len(rewards), self._models.count, -1)

    def scores(self, noise: RolloutNoise) -> Array:
        """Return each model's mean discounted return [K]. The critic is not used."""
        rewards = self.expected_rewards(noise).mean(2, dtype=np.float64)
        scores: Array = self._signal.gamma ** np.arange(len(rewards)) @ rewards
        return self._signal.strength * scores

    def inputs(self, states: Tensor) -> Sequences:
        """Lay out states [..., S] for the networks."""
        *observations, masks = tf.split(states, self._sizes, -1)
        return Sequences(observations, masks, states[..., :0], states[..., :0])

    def policy(self, states: Tensor) -> ActionDistribution:
        """Return the policy in states [N, S]."""
        inputs = self.inputs(states)
        return self.network.policy(inputs.observations, inputs.masks, inputs.memory)[0]

    def values(self, states: Tensor) -> Tensor:
        """Return the critic's values [N] of states [N, S]."""
        inputs = self.inputs(states)
        return self.network.estimates(inputs.observations, inputs.memory)[0][:, 0, 0]

    def imagine(self, noise: RolloutNoise) -> ImaginedSteps:
        """Play rollouts, and compute their λ-returns with the critic."""
        rollouts = self.roll_out(noise)
        length, count = rollouts.rewards.shape
        visited = flatten_steps(tf.concat([noise.starts[None], rollouts.next_states], 0))
        values = tf.reshape(self.values(visited), [length + 1, count])
        # Rollouts end in states that the critic never learns from, where its errors would feed
        # on themselves. So values are clipped to what the rewards could add up to.
        rewards = tf.concat([self._reward_range, flatten_steps(rollouts.rewards)], 0)
        bounds = tf.stop_gradient(rewards) * self._reward_scale / self._decay
        returns = lambda_returns(
            rollouts.rewards * self._reward_scale,
            tf.clip_by_value(values[1:], tf.reduce_min(bounds), tf.reduce_max(bounds)),
            self._signal.gamma * rollouts.continues,
            self._settings.lambd,
        )
        states, taken = (
            visited[:-count],
            (flatten_steps(rollouts.continuous), flatten_steps(rollouts.discrete)),
        )
        log_probs = self.policy(states).log_probs(*taken)
        return ImaginedSteps(
            states, *taken, log_probs, *map(flatten_steps, (values[:-1], returns, rollouts.reached))
        )

    def roll_out(self, noise: RolloutNoise) -> ModelRollouts:
        """Play all steps in one loop."""
        count = noise.starts.shape[0]
        before = ModelRollouts(
            noise.starts, *self._no_actions(count), tf.zeros(count), tf.zeros(count)
        )
        rollouts: ModelRollouts = tf.scan(self._step, tuple(noise[1:]), before)
        return rollouts

    def _step(self, before: ModelRollouts, noise: tuple[Tensor, ...]) -> ModelRollouts:
        normal, gumbel, order, inverse_order = noise
        states, count = before.next_states, order.shape[0]
        policy = self.policy(states)
        sampled = zip(policy.sample(normal, gumbel), self._no_actions(count), strict=True)
        continuous, discrete = (absent if taken is None else taken for taken, absent in sampled)
        played = self.network.to_game(continuous)
        actions = self.network.action_features(played, discrete)
        if policy.branches:  # the straight-through estimator, for gradients of discrete actions
            soft = tf.concat([tf.zeros_like(played), *map(tf.nn.softmax, policy.branches)], 1)
            actions += soft - tf.stop_gradient(soft)

        def by_model(values: Tensor) -> Tensor:
            return tf.reshape(tf.gather(values, order), [self._models.count, -1, values.shape[1]])

        predicted = self._models.predict(by_model(states), by_model(actions))
        next_states, rewards, endings = Prediction(
            *(tf.gather(flatten_steps(p), inverse_order) for p in predicted)
        )
        if self._reward_function:
            rewards = self._known_rewards(states, Actions(played, discrete), next_states)
        return ModelRollouts(next_states, continuous, discrete, rewards, 1 - endings)

    def _expect(self, noise: RolloutNoise) -> Tensor:
        rollouts = self.roll_out(noise)
        return rollouts.rewards * rollouts.reached

    def _noise(self, starts: Array, order: Array) -> RolloutNoise:
        rng, actions = self._rng, self._actions
        return RolloutNoise(
            starts,
            rng.standard_normal((*order.shape, actions.continuous), np.float32),
            rng.gumbel(size=(*order.shape, sum(actions.branches))).astype(np.float32),
            order.astype(np.int32),
            order.argsort(1).astype(np.int32),
        )

    def _no_actions(self, count: int) -> tuple[Tensor, Tensor]:
        continuous, branches = self._actions.continuous, len(self._actions.branches)
        return tf.zeros([count, continuous]), tf.zeros([count, branches], tf.int32)

    def _known_rewards(self, states: Tensor, actions: Actions, next_states: Tensor) -> Tensor:
        assert self._reward_function
        observations, next_observations = (
            self.inputs(each).observations for each in (states, next_states)
        )
        return tf.cast(self._reward_function(observations, actions, next_observations), tf.float32)

    def _try_reward_function(self, count: int = 7) -> None:
        """Compile the user's function alone, so that an error in it shows at start-up."""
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
