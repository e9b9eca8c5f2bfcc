"""The ways to improve the policy in the models, which `OPTIMIZERS` lists by `policy_optimizer`.

They are PPO, TRPO (Schulman et al., 2015), and steps along a gradient of the return: VPG, BPTT, SVG
and L-BFGS (Nocedal, 1980). Each `update` imagines `buffer_size` steps, in rollouts that start from
some of the given states [N, S], and changes the policy and the critic. P counts parameters.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ensemble.dataset import RealSteps
from trainers.algorithms.ensemble.simulator import ImaginedSteps, ModelSimulator, RolloutNoise
from trainers.algorithms.optimize import (
    Adam,
    assign_flat,
    flatten,
    masked_mean,
    shuffled_minibatches,
    variables_in,
)
from trainers.algorithms.ppo.losses import VALUE_WEIGHT, PPOLosses, PPOTargets
from trainers.algorithms.ppo.optimizer import (
    PPOMinibatch,
    PPOOptimizer,
    ScheduledValues,
    with_critic_rate,
)
from trainers.networks.actions import ActionDistribution, gaussian_kl
from trainers.networks.layers import Function, Tensor
from trainers.specs import Array

# TRPO
KL_BOUND = 0.01  # without `target_kl`
FISHER_SHARE = 8  # one state in this many gives the curvature
CG_ITERATIONS = 10
DAMPING = 0.01
MIN_CURVATURE = 0.1  # of the damped curvature, which keeps a step within the line search's reach
TRPO_BACKTRACKS, BACKTRACK_RATIO = 10, 0.7
TINY = 1e-20

# Gradients through the models
BPTT_NORM = 1.0  # without `max_grad_norm`
LBFGS_ITERATIONS, LBFGS_STEP = 5, 0.2  # in an update; the longest step, over all the weights
LBFGS_BACKTRACKS, SUFFICIENT_DECREASE = 8, 1e-4

ScalarFunction = Callable[[], Tensor]
"""Computes a number from the variables as they are now."""

Loss = Callable[[Array], tuple[float, Array]]
"""Maps parameters [P] to a loss and its gradient [P]."""


class PolicyUpdate(NamedTuple):
    """The metrics of one update."""

    steps: int  # imagined
    value_loss: float
    entropy: float


def mean_kl(old: ActionDistribution, new: ActionDistribution) -> Tensor:
    """Return the KL divergence of the whole action, from `old` to `new`, averaged over states."""
    parts = []
    if old.mean is not None:
        parts.append(gaussian_kl(old.mean, old.log_sigma, new.mean, new.log_sigma))
    for before, after in zip(old.branches, new.branches, strict=True):
        log_ratio = tf.nn.log_softmax(before) - tf.nn.log_softmax(after)
        parts.append(tf.nn.softmax(before) * log_ratio)
    return tf.reduce_mean(tf.reduce_sum(tf.concat(parts, 1), 1))


def flat_gradient(function: ScalarFunction, variables: Sequence[keras.Variable]) -> Tensor:
    """Return a function's gradient [P]."""
    with tf.GradientTape() as tape:
        value = function()
    return flatten(tape.gradient(value, variables))


def fisher_vector_product(
    kl: ScalarFunction, variables: Sequence[keras.Variable], vector: Tensor
) -> Tensor:
    """Return the Fisher-vector product [P]. At its minimum, `kl`'s Hessian is the Fisher matrix."""
    return flat_gradient(lambda: tf.reduce_sum(flat_gradient(kl, variables) * vector), variables)


def conjugate_gradient(product: Function, target: Tensor, steps: int) -> Tensor:
    """Approach the x [P] for which `product(x)`, a positive definite map, equals `target`."""

    def step(solution: Tensor, residual: Tensor, direction: Tensor) -> Tensor:
        mapped, squared_norm = product(direction), tf.reduce_sum(residual * residual)
        alpha = squared_norm / (tf.reduce_sum(direction * mapped) + TINY)
        residual -= alpha * mapped
        beta = tf.reduce_sum(residual * residual) / (squared_norm + TINY)
        return solution + alpha * direction, residual, residual + beta * direction

    start = tf.zeros_like(target), target, target
    return tf.while_loop(lambda *_: True, step, start, maximum_iterations=steps)[0]


def trust_region_step(
    objective: ScalarFunction,
    kl: ScalarFunction,
    sampled_kl: ScalarFunction,
    variables: Sequence[keras.Variable],
    max_kl: float,
) -> None:
    """Raise the objective along the natural gradient, with `kl` within `max_kl`, or stay put.

    `sampled_kl` may use fewer states than `kl`, and only gives the curvature.
    """

    def product(vector: Tensor) -> Tensor:
        return fisher_vector_product(sampled_kl, variables, vector) + DAMPING * vector

    start, baseline = flatten(variables), objective()
    gradient = flat_gradient(objective, variables)
    direction = conjugate_gradient(product, gradient, CG_ITERATIONS)
    # For a conjugate gradient iterate x, x'(F + damping)x equals x'g. The damping steadies the
    # direction, but left in the length it would use up most of a young policy's bound.
    damped = tf.reduce_sum(direction * gradient)
    curvature = tf.maximum(damped - DAMPING * tf.reduce_sum(direction**2), MIN_CURVATURE * damped)
    full_step = direction * tf.sqrt(2 * max_kl / (curvature + TINY))

    def line_search(fraction: Tensor, _: Tensor) -> Tensor:
        assign_flat(variables, start + fraction * full_step)
        return fraction * BACKTRACK_RATIO, (objective() > baseline) & (kl() <= max_kl)

    _, found = tf.while_loop(
        lambda _, found: ~found,
        line_search,
        (tf.constant(1.0), tf.constant(False)),
        maximum_iterations=TRPO_BACKTRACKS,
    )
    assign_flat(variables, tf.where(found, flatten(variables), start))


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` shuffled indices in proportion to their weights (systematic resampling)."""
    totals = weights.cumsum(dtype=np.float64)
    marks = (np.arange(count) + rng.random()) * totals[-1] / count
    return rng.permutation(np.searchsorted(totals[:-1], marks, side="right"))


class ImaginedPPO:
    """PPO's epochs of clipped minibatch steps."""

    def __init__(self, context: TrainerContext, simulator: ModelSimulator) -> None:
        self._settings, self._rng = context.settings.ensemble, context.rng
        self._simulator = simulator
        self._optimizer = PPOOptimizer(simulator.network, self._settings, 1, context.use_xla)
        self.adam = self._optimizer.adam
        self._imagine = tf.function(simulator.imagine, jit_compile=context.use_xla, autograph=False)

    def compile(self, states: Array) -> None:
        """Trace and compile, changing nothing."""
        self._collect(states)
        self._optimizer.compile()

    def update(self, states: Array, rates: ScheduledValues) -> PolicyUpdate:
        """Learn from new rollouts."""
        steps, batch, advantages = self._collect(states)
        losses = self._minimize(batch, advantages, rates)
        return PolicyUpdate(steps, losses.value, losses.entropy)

    def _collect(self, states: Array) -> tuple[int, ImaginedSteps, Array]:
        """Imagine steps, and keep each as often as it would be reached."""
        size = self._settings.buffer_size
        imagined = [
            each.numpy() for each in self._imagine(self._simulator.sample_noise(states, size))
        ]
        reached = ImaginedSteps(*imagined).reached
        chosen = resample(reached, size, self._rng)
        batch = ImaginedSteps(*(field[chosen] for field in imagined))
        advantages = batch.returns - batch.values
        return len(reached), batch, (advantages - advantages.mean()) / (advantages.std() + 1e-10)

    def _minimize(
        self, batch: ImaginedSteps, advantages: Array, rates: ScheduledValues
    ) -> PPOLosses:
        settings, log_probs = self._settings, batch.log_probs
        if settings.joint_ratio:
            log_probs = log_probs.sum(1, keepdims=True)
        advantages = np.broadcast_to(advantages[:, None], log_probs.shape)
        targets = PPOTargets(
            log_probs, advantages, batch.returns[:, None], np.ones_like(batch.returns)
        )
        inputs = tf.nest.map_structure(np.asarray, self._simulator.inputs(batch.states))
        whole = PPOMinibatch(inputs, batch.continuous, batch.discrete, targets)

        def stack(rows: Array) -> PPOMinibatch:
            gathered: PPOMinibatch = tf.nest.map_structure(lambda field: field.take(rows, 0), whole)
            return gathered

        order = shuffled_minibatches(
            settings.buffer_size, settings.batch_size, settings.num_epoch, self._rng
        )
        return self._optimizer.run_epochs(order, stack, rates)


class ImaginedTRPO(ImaginedPPO):
    """TRPO's one step for the policy. PPO's epochs, given no advantages, train the critic alone."""

    def __init__(self, context: TrainerContext, simulator: ModelSimulator) -> None:
        super().__init__(context, simulator)
        self._step = tf.function(self._natural_step, jit_compile=context.use_xla, autograph=False)

    def compile(self, states: Array) -> None:
        """Trace and compile. With no advantages and no bonus, the line search finds no step."""
        _, batch, advantages = self._collect(states)
        self._step(batch, np.zeros_like(advantages), np.array(0, np.float32))
        self._optimizer.compile()

    def update(self, states: Array, rates: ScheduledValues) -> PolicyUpdate:
        """Learn from new rollouts."""
        steps, batch, advantages = self._collect(states)
        losses = self._minimize(batch, np.zeros_like(advantages), rates._replace(beta=0))
        self._step(batch, advantages, np.array(rates.beta, np.float32))
        return PolicyUpdate(steps, losses.value, losses.entropy)

    def _natural_step(self, batch: ImaginedSteps, advantages: Tensor, beta: Tensor) -> None:
        policy, sample = self._simulator.policy, batch.states[::FISHER_SHARE]
        old, old_sample = policy(batch.states), policy(sample)

        def objective() -> Tensor:
            new = policy(batch.states)
            log_probs = new.log_probs(batch.continuous, batch.discrete)
            ratio = tf.exp(tf.reduce_sum(log_probs - batch.log_probs, 1))
            return tf.reduce_mean(ratio * advantages + beta * new.entropy())

        trust_region_step(
            objective,
            lambda: mean_kl(old, policy(batch.states)),
            lambda: mean_kl(old_sample, policy(sample)),
            list(variables_in(self._simulator.network, "actor").values()),
            self._settings.target_kl or KL_BOUND,
        )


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
        for _ in range(LBFGS_BACKTRACKS):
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


class GradientAscent:
    """One Adam step on each `batch_size` of new steps, along a gradient of the return.

    `vpg` is the vanilla policy gradient (REINFORCE with a baseline). `bptt` is backpropagation
    through time, through the models, and `deterministic_bptt` that with no noise in the actions.
    `svg` differentiates through the models along the latest real steps.
    """

    def __init__(self, context: TrainerContext, simulator: ModelSimulator) -> None:
        self._settings, self._rng = context.settings.ensemble, context.rng
        self._simulator = simulator
        self._name = self._settings.policy_optimizer
        self._deterministic = self._name in ("deterministic_bptt", "lbfgs")
        self._actor = list(variables_in(simulator.network, "actor").values())
        self.adam = Adam(simulator.network.trainable)
        self._step = tf.function(self._ascend, jit_compile=context.use_xla, autograph=False)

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
        self.loss_at = tf.function(self._loss_at, jit_compile=context.use_xla, autograph=False)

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


OPTIMIZERS: dict[str, type[ImaginedPPO | GradientAscent]] = {
    "ppo": ImaginedPPO,
    "trpo": ImaginedTRPO,
    "vpg": GradientAscent,
    "bptt": GradientAscent,
    "deterministic_bptt": GradientAscent,
    "svg": GradientAscent,
    "lbfgs": ImaginedLBFGS,
}
