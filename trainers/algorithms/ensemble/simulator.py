"""Rolling out the policy in the dynamics models: B rollouts of T steps.

No rollout is cut short. Each step has a probability that play goes on, which discounts the rest.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ensemble.dataset import RealSteps
from trainers.algorithms.ensemble.models import DynamicsEnsemble, Prediction
from trainers.algorithms.optimize import flatten_steps
from trainers.envs.base import Actions
from trainers.errors import SettingsError
from trainers.networks.actions import ActionDistribution, split_branches
from trainers.networks.actor_critic import ActorCritic, Sequences
from trainers.networks.layers import Tensor
from trainers.specs import Array

MIN_DECAY = 1e-3  # the least 1 - gamma, so that returns have a bound
MAX_INFERRED_NOISE = 3.0  # an earlier policy's action can be very unlikely for this one


class RolloutNoise(NamedTuple):
    """All that is random about some rollouts, so that two policies can be given the same."""

    starts: Tensor  # [B, S]
    normal: Tensor  # [T, B, continuous]
    gumbel: Tensor  # [T, B, choices]
    order: Tensor  # [T, B], an order of the rollouts; the first B / K go to the first model
    inverse_order: Tensor  # [T, B], where each rollout is in that order
    spread: Tensor  # [T, B, S] to sample from the models' spread; otherwise [T, B, 0]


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


def lambda_returns(
    rewards: Tensor, next_values: Tensor, discounts: Tensor, lambd: Tensor
) -> Tensor:
    """Map arrays [T, B] to TD(λ) returns (GAE plus the values), bootstrapped at the last step."""

    def earlier(future: Tensor, step: Tensor) -> Tensor:
        reward, next_value, discount, lambd = step
        return reward + discount * ((1 - lambd) * next_value + lambd * future)

    steps = rewards, next_values, discounts, lambd + tf.zeros_like(rewards)
    return tf.scan(earlier, steps, next_values[-1], reverse=True)


def straight_through(value: Tensor, differentiable: Tensor) -> Tensor:
    """Return `value`, with the gradient of `differentiable`."""
    return differentiable + tf.stop_gradient(value - differentiable)


class ModelSimulator:
    """Joins a policy to the models. Its tensor methods can be compiled and differentiated."""

    def __init__(
        self, context: TrainerContext, network: ActorCritic, models: DynamicsEnsemble
    ) -> None:
        self.network, self._models, self._rng = network, models, context.rng
        self._settings = context.settings.ensemble
        self._signal = context.settings.signals["extrinsic"]
        self._actions = context.spec.actions
        self._user_functions = {
            "reward": context.reward_function,
            "termination": context.termination_function,
        }
        sensors = [sensor.shape[0] for sensor in context.spec.observations]
        self._sizes = [*sensors, sum(self._actions.branches)]
        self._reward_scale = tf.Variable(self._signal.strength, dtype=tf.float32)
        self._reward_range = tf.Variable([0.0, 0.0])
        self._decay = max(1 - self._signal.gamma, MIN_DECAY)
        self._expected = tf.function(self._expect, jit_compile=context.use_xla, autograph=False)
        self.real_steps: RealSteps | None = None  # those that the models were last fitted to
        for name in filter(self._user_functions.get, self._user_functions):
            self._try_user_function(name)

    def rescale(self, rewards: Array) -> None:
        """Note the real rewards' range. With `normalize_rewards`, bring returns to about ten."""
        self._reward_range.assign([min(rewards.min(), 0), max(rewards.max(), 0)])
        size = math.sqrt(np.square(rewards, dtype=np.float64).mean())
        if self._settings.normalize_rewards and size:
            self._reward_scale.assign(self._signal.strength * math.sqrt(self._decay) / size)

    def sample_noise(self, states: Array, steps: int) -> RolloutNoise:
        """Set up at least `steps` steps from some of `states`, in models chosen at random."""
        length, models = self._settings.rollout_length, self._models.count
        count = math.ceil(steps / length / models) * models
        order = np.tile(np.arange(count), (length, 1))
        if self._settings.rollout_models != "each_rollout":
            order = self._rng.permuted(order, axis=1)
        noise = self._noise(self._rng.choice(states, count), order)
        if self._settings.rollout_models != "spread":
            return noise
        shape = *order.shape, states.shape[1]
        return noise._replace(spread=self._rng.standard_normal(shape, np.float32))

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
        returns = self._returns(rollouts, values[1:], self._settings.lambd)
        states = visited[:-count]
        taken = flatten_steps(rollouts.continuous), flatten_steps(rollouts.discrete)
        log_probs = self.policy(states).log_probs(*taken)
        return ImaginedSteps(
            states, *taken, log_probs, *map(flatten_steps, (values[:-1], returns, rollouts.reached))
        )

    def roll_out(self, noise: RolloutNoise, *, per_model: bool = False) -> ModelRollouts:
        """Play all steps in one loop. With `per_model`, no step combines predictions."""
        step = partial(self._step, "each_step" if per_model else self._settings.rollout_models)
        rollouts: ModelRollouts = tf.scan(step, tuple(noise[1:]), self._before(noise.starts))
        return rollouts

    def follow(self, real: RealSteps, noise: RolloutNoise) -> Tensor:
        """Return the λ-returns [B] of real steps [T, B], with gradients through the models.

        These are stochastic value gradients (Heess et al., 2015): each step keeps its real values,
        as if the policy and the model had drawn exactly the noise that explains them.
        """

        def step(before: ModelRollouts, now: tuple[RealSteps, Tensor]) -> ModelRollouts:
            taken, own_noise = now
            states = straight_through(taken.states, before.next_states)
            policy, played = self.policy(states), taken.actions[:, : self._actions.continuous]
            choices = split_branches(taken.actions[:, played.shape[1] :], self._actions.branches)
            discrete = before.discrete
            if policy.branches:
                discrete = tf.stack([tf.argmax(each, 1, tf.int32) for each in choices], 1)
            if policy.mean is not None:
                sigma = tf.exp(policy.log_sigma)
                normal = tf.stop_gradient((self.network.from_game(played) - policy.mean) / sigma)
                normal = tf.clip_by_value(normal, -MAX_INFERRED_NOISE, MAX_INFERRED_NOISE)
                played = straight_through(
                    played, self.network.to_game(policy.mean + sigma * normal)
                )
            use, actions = self._settings.rollout_models, Actions(played, discrete)
            predicted = self._predict(use, states, policy, actions, own_noise)
            real_outcome = taken.next_states, taken.rewards, tf.cast(taken.ended, tf.float32)
            next_states, rewards, endings = map(straight_through, real_outcome, predicted)
            return before._replace(next_states=next_states, rewards=rewards, continues=1 - endings)

        rollouts = tf.scan(step, (real, tuple(noise[3:])), self._before(real.states[0]))
        values = self.values(flatten_steps(rollouts.next_states))
        lambd = self._settings.lambd * (1 - tf.cast(real.last, tf.float32))  # bootstraps at a cut
        return self._returns(rollouts, tf.reshape(values, lambd.shape), lambd)[0]

    def _returns(self, rollouts: ModelRollouts, next_values: Tensor, lambd: Tensor) -> Tensor:
        # Rollouts end in states that the critic never learns from, where its errors would feed
        # on themselves. So values are clipped to what the rewards could add up to.
        rewards = tf.concat([self._reward_range, flatten_steps(rollouts.rewards)], 0)
        bounds = tf.stop_gradient(rewards) * self._reward_scale / self._decay
        return lambda_returns(
            rollouts.rewards * self._reward_scale,
            tf.clip_by_value(next_values, tf.reduce_min(bounds), tf.reduce_max(bounds)),
            self._signal.gamma * rollouts.continues,
            lambd,
        )

    def _before(self, starts: Tensor) -> ModelRollouts:
        count = starts.shape[0]
        return ModelRollouts(starts, *self._no_actions(count), tf.zeros(count), tf.zeros(count))

    def _step(self, use: str, before: ModelRollouts, noise: tuple[Tensor, ...]) -> ModelRollouts:
        normal, gumbel, *model_noise = noise
        states = before.next_states
        policy, absent = self.policy(states), self._no_actions(states.shape[0])
        sampled = zip(policy.sample(normal, gumbel), absent, strict=True)
        continuous, discrete = (blank if taken is None else taken for taken, blank in sampled)
        actions = Actions(self.network.to_game(continuous), discrete)
        next_states, rewards, endings = self._predict(use, states, policy, actions, model_noise)
        return ModelRollouts(next_states, continuous, discrete, rewards, 1 - endings)

    def _predict(
        self,
        use: str,
        states: Tensor,
        policy: ActionDistribution,
        actions: Actions,
        noise: Sequence[Tensor],
    ) -> Prediction:
        """Return the outcome [B, ...] of one step, using the models as `rollout_models` can."""
        (order, inverse_order, spread), count = noise, self._models.count
        features = self.network.action_features(*actions)
        if policy.branches:  # the straight-through estimator, for gradients of discrete actions
            chances = map(tf.nn.softmax, policy.branches)
            soft = tf.concat([tf.zeros_like(actions.continuous), *chances], 1)
            features += soft - tf.stop_gradient(soft)
        if use in ("each_step", "each_rollout"):
            shared_out = (
                tf.reshape(tf.gather(each, order), [count, -1, each.shape[1]])
                for each in (states, features)
            )
            found = self._models.predict(*shared_out)
            outcome = Prediction(*(tf.gather(flatten_steps(p), inverse_order) for p in found))
        else:
            found = self._models.predict(tf.stack([states] * count), tf.stack([features] * count))
            outcome = Prediction(
                *(p[0] if use == "single" else tf.reduce_mean(p, 0) for p in found)
            )
        if use == "spread":
            deviation = tf.stop_gradient(tf.math.reduce_std(found.next_states, 0))
            is_sensor = np.arange(states.shape[1]) < sum(self._sizes[:-1])
            sampled = outcome.next_states + deviation * spread * np.float32(is_sensor)
            outcome = outcome._replace(next_states=sampled)
        step = states, actions, outcome.next_states
        if self._user_functions["reward"]:
            outcome = outcome._replace(rewards=self._call_user_function("reward", *step))
        if self._user_functions["termination"]:
            # The models still say how to move away from an ending.
            endings = straight_through(
                self._call_user_function("termination", *step), outcome.endings
            )
            outcome = outcome._replace(endings=endings)
        return outcome

    def _expect(self, noise: RolloutNoise) -> Tensor:
        rollouts = self.roll_out(noise, per_model=True)
        return rollouts.rewards * rollouts.reached

    def _noise(self, starts: Array, order: Array) -> RolloutNoise:
        rng, actions = self._rng, self._actions
        return RolloutNoise(
            starts,
            rng.standard_normal((*order.shape, actions.continuous), np.float32),
            rng.gumbel(size=(*order.shape, sum(actions.branches))).astype(np.float32),
            order.astype(np.int32),
            order.argsort(1).astype(np.int32),
            np.zeros((*order.shape, 0), np.float32),
        )

    def _no_actions(self, count: int) -> tuple[Tensor, Tensor]:
        continuous, branches = self._actions.continuous, len(self._actions.branches)
        return tf.zeros([count, continuous]), tf.zeros([count, branches], tf.int32)

    def _call_user_function(
        self, name: str, states: Tensor, actions: Actions, next_states: Tensor
    ) -> Tensor:
        function = self._user_functions[name]
        assert function
        seen, following = (self.inputs(each).observations for each in (states, next_states))
        return tf.cast(function(seen, actions, following), tf.float32)

    def _try_user_function(self, name: str, count: int = 7) -> None:
        """Compile the user's function alone, so that an error in it shows at start-up."""
        states = tf.zeros([count, sum(self._sizes)])
        compiled = tf.function(
            partial(self._call_user_function, name), jit_compile=True, autograph=False
        )
        try:
            shape = tuple(compiled(states, Actions(*self._no_actions(count)), states).shape)
        except Exception as error:
            raise SettingsError(
                f"its {name} function must take (observations, actions, next_observations) and "
                f"use only TensorFlow operations, but it raised {type(error).__name__}: {error}"
            ) from error
        if shape != (count,):
            raise SettingsError(
                f"its {name} function must give one number for each step: for {count} steps, "
                f"the shape {(count,)} and not {shape}."
            )
