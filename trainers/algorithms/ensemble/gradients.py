"""Improving the policy along a gradient of the return: VPG, BPTT, SVG and L-BFGS (Nocedal, 1980).

P counts parameters.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ensemble.dataset import RealSteps
from trainers.algorithms.ensemble.simulator import ImaginedSteps, ModelSimulator, RolloutNoise
from trainers.algorithms.optimize import Adam, assign_flat, flatten, masked_mean, variables_in
from trainers.algorithms.ppo.losses import VALUE_WEIGHT
from trainers.algorithms.ppo.optimizer import ScheduledValues, with_critic_rate
from trainers.networks.layers import Tensor
from trainers.specs import Array

BACKTRACKS, SUFFICIENT_DECREASE = 8, 1e-4

Loss = Callable[[Array], tuple[float, Array]]
"""Maps parameters [P] to a loss and its gradient [P]."""

BPTT_NORM = 1.0  # without `max_grad_norm`
LBFGS_ITERATIONS, LBFGS_STEP = 5, 0.2  # in an update; the longest step, over all the weights


def lbfgs_minimize(loss: Loss, start: Array, iterations: int, max_step: float) -> Array:
    """Return parameters no worse than `start`, by steps no longer than `max_step`."""
    point, (value, gradient) = start, loss(start)
    history: list[tuple[Array, Array]] = []
    for _ in range(iterations):
        step = -inverse_hessian_product(history, gradient)
        if not (length := float(np.linalg.norm(step))) > 0:
            break
        if length > max_step or not history:
            step *= max_step / length
        for _ in range(BACKTRACKS):
            new_value, new_gradient = loss(point + step)
            if new_value <= value + SUFFICIENT_DECREASE * (gradient @ step):
                break
            step /= 2
        else:
            break
        if step @ (change := new_gradient - gradient) > 0:
            history.append((step, change))
        point, value, gradient = point + step, new_value, new_gradient
    return point


def inverse_hessian_product(history: Sequence[tuple[Array, Array]], vector: Array) -> Array:
    """Estimate it from earlier steps and their changes of gradient: the two-loop recursion."""
    result, shares = vector.copy(), []
    for step, change in reversed(history):
        shares.append(step @ result / (step @ change))
        result -= shares[-1] * change
    for step, change in history[-1:]:
        result *= step @ change / (change @ change)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        result += step * (share - change @ result / (step @ change))
    return result


class PolicyUpdate(NamedTuple):
    """The metrics of one update."""

    steps: int  # imagined
    value_loss: float
    entropy: float


class GradientAscent:
    """One Adam step on each `batch_size` of new steps, along a gradient of the return.

    `vpg` is the vanilla policy gradient (REINFORCE with a baseline). `bptt` is backpropagation
    through time, through the models, and `deterministic_bptt` that with no noise in the actions.
    `svg` differentiates through the models along the latest real steps.
    """

    def __init__(self, context: TrainerContext, simulator: ModelSimulator) -> None:
        self._settings, self._simulator, self._rng = (
            context.settings.ensemble,
            simulator,
            context.rng,
        )
        self._name = self._settings.policy_optimizer
        self._deterministic = self._name in ("deterministic_bptt", "lbfgs")
        self._actor = list(variables_in(simulator.network, "actor").values())
        self.adam = Adam(simulator.network.trainable)
        self._step = tf.function(self._ascend, jit_compile=True, autograph=False)

    def compile(self, states: Array) -> None:
        """Trace and compile, by finding a step and not taking it."""
        if self._name != "svg":  # which needs real steps
            rates = with_critic_rate(ScheduledValues(0, 0, 0), self._settings)
            self._step(self._sample_noise(states), None, rates, np.array(False))

    def update(self, states: Array, rates: ScheduledValues) -> PolicyUpdate:
        """Learn from new rollouts."""
        steps, metrics = 0, []
        while steps < self._settings.buffer_size:
            noise = self._sample_noise(states)
            real = self._real_steps(*noise.order.shape) if self._name == "svg" else None
            scheduled = with_critic_rate(rates, self._settings)
            metrics.append(self._step(noise, real, scheduled, np.array(True)).numpy())
            steps += noise.order.size
        return PolicyUpdate(steps, *np.mean(metrics, 0).tolist())

    def policy_gradient(
        self, noise: RolloutNoise, beta: Tensor, real: RealSteps | None = None
    ) -> tuple[list[Tensor], ImaginedSteps, Tensor]:
        """Return the policy loss's gradient, with the imagined steps and their mean entropy."""
        simulator = self._simulator
        with tf.GradientTape() as tape:
            imagined = simulator.imagine(noise)
            fixed = ImaginedSteps(*map(tf.stop_gradient, imagined))
            policy = simulator.policy(fixed.states)
            if real is not None:
                objective = tf.reduce_mean(simulator.follow(real, noise))
            elif self._name == "vpg":
                advantages = fixed.returns - fixed.values
                advantages -= masked_mean(advantages, fixed.reached)
                advantages /= tf.sqrt(masked_mean(tf.square(advantages), fixed.reached)) + 1e-10
                log_probs = tf.reduce_sum(policy.log_probs(fixed.continuous, fixed.discrete), 1)
                objective = masked_mean(log_probs * advantages, fixed.reached)
            else:
                objective = tf.reduce_mean(imagined.returns[: noise.starts.shape[0]])
            entropy = masked_mean(policy.entropy(), fixed.reached)
            # With no noise, nothing would hold the bonus back from raising the deviation.
            loss = -objective - (0 if self._deterministic else beta) * entropy
        return tape.gradient(loss, self._actor), fixed, entropy

    def _sample_noise(self, states: Array) -> RolloutNoise:
        noise = self._simulator.sample_noise(states, self._settings.batch_size)
        noiseless = noise._replace(normal=0 * noise.normal, gumbel=0 * noise.gumbel)
        return noiseless if self._deterministic else noise

    def _real_steps(self, length: int, count: int) -> RealSteps:
        """Cut [T, B] steps from the latest round. Any after a trajectory's last do not count."""
        steps = self._simulator.real_steps
        assert steps
        end = len(steps.rewards)
        starts = self._rng.integers(max(end - self._settings.steps_per_round, 0), end, count)
        return steps.at(np.minimum(starts + np.arange(length)[:, None], end - 1))

    def _ascend(
        self, noise: RolloutNoise, real: RealSteps | None, rates: Tensor, apply: Tensor
    ) -> Tensor:
        learning_rate, beta, _, critic_rate = tf.unstack(rates)
        actor_gradients, imagined, entropy = self._actor_gradients(noise, beta, real)
        with tf.GradientTape() as tape:
            errors = self._simulator.values(imagined.states) - imagined.returns
            value_loss = masked_mean(tf.square(errors), imagined.reached)
            weighted = VALUE_WEIGHT * value_loss
        critic = list(self._simulator.network.trainable.values())[len(actor_gradients) :]
        gradients = [*actor_gradients, *tape.gradient(weighted, critic)]
        by_variable = [learning_rate] * len(actor_gradients) + [critic_rate] * len(critic)
        tf.cond(apply, lambda: self.adam.apply(gradients, by_variable), lambda: None)
        return tf.stack([value_loss, entropy])

    def _actor_gradients(
        self, noise: RolloutNoise, beta: Tensor, real: RealSteps | None
    ) -> tuple[list[Tensor], ImaginedSteps, Tensor]:
        gradients, imagined, entropy = self.policy_gradient(noise, beta, real)
        if limit := self._settings.max_grad_norm or (self._name != "vpg" and BPTT_NORM):
            gradients, _ = tf.clip_by_global_norm(gradients, limit)
        return gradients, imagined, entropy


class ImaginedLBFGS(GradientAscent):
    """L-BFGS on the return of fixed, deterministic rollouts. Adam trains the critic alone."""

    def __init__(self, context: TrainerContext, simulator: ModelSimulator) -> None:
        super().__init__(context, simulator)
        self.loss_at = tf.function(self._loss_at, jit_compile=True, autograph=False)

    def update(self, states: Array, rates: ScheduledValues) -> PolicyUpdate:
        """Learn from new rollouts."""
        update, noise = super().update(states, rates), self._sample_noise(states)

        def loss(weights: Array) -> tuple[float, Array]:
            value, gradient = self.loss_at(np.float32(weights), noise)
            return float(value), gradient.numpy()

        start = flatten(self._actor).numpy()
        assign_flat(self._actor, lbfgs_minimize(loss, start, LBFGS_ITERATIONS, LBFGS_STEP))
        return update._replace(steps=update.steps + noise.order.size)

    def _loss_at(self, weights: Tensor, noise: RolloutNoise) -> tuple[Tensor, Tensor]:
        assign_flat(self._actor, weights)
        gradients, imagined, _ = self.policy_gradient(noise, 0.0)
        return -tf.reduce_mean(imagined.returns[: noise.starts.shape[0]]), flatten(gradients)

    def _actor_gradients(
        self, noise: RolloutNoise, beta: Tensor, real: RealSteps | None
    ) -> tuple[list[Tensor], ImaginedSteps, Tensor]:
        imagined = self._simulator.imagine(noise)
        entropy = masked_mean(self._simulator.policy(imagined.states).entropy(), imagined.reached)
        return [tf.zeros(each.shape) for each in self._actor], imagined, entropy
