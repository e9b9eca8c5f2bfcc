"""Improving the policy in the models by PPO or TRPO (Schulman et al., 2015), and `OPTIMIZERS`.

Each update imagines `buffer_size` steps. P counts parameters.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import keras
import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ensemble.gradients import GradientAscent, ImaginedLBFGS, PolicyUpdate
from trainers.algorithms.ensemble.simulator import ImaginedSteps, ModelSimulator
from trainers.algorithms.optimize import Adam, assign_flat, flatten, variables_in
from trainers.algorithms.ppo.losses import PPOLosses, PPOTargets
from trainers.algorithms.ppo.optimizer import PPOMinibatch, PPOOptimizer, ScheduledValues
from trainers.networks.actions import ActionDistribution, gaussian_kl
from trainers.networks.layers import Function, Tensor
from trainers.specs import Array

CG_ITERATIONS = 10
DAMPING = 0.01
MIN_CURVATURE = 0.1  # of the damped curvature, which keeps a step within the line search's reach
BACKTRACKS = 10
BACKTRACK_RATIO = 0.7
TINY = 1e-20

ScalarFunction = Callable[[], Tensor]
"""Computes a number from the variables as they are now."""

KL_BOUND = 0.01  # TRPO's, without `target_kl`
FISHER_SHARE = 8  # one state in this many gives TRPO its curvature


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
        maximum_iterations=BACKTRACKS,
    )
    assign_flat(variables, tf.where(found, flatten(variables), start))


class PolicyOptimizer(Protocol):
    """Changes the policy and the critic."""

    adam: Adam

    def compile(self, states: Array) -> None:
        """Trace and compile, changing nothing."""

    def update(self, states: Array, rates: ScheduledValues) -> PolicyUpdate:
        """Learn from new rollouts, which start from some of these states [N, S]."""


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
        self._optimizer = PPOOptimizer(simulator.network, self._settings, 1, use_xla=True)
        self.adam = self._optimizer.adam
        self._imagine = tf.function(simulator.imagine, jit_compile=True, autograph=False)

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

        used = settings.buffer_size - settings.buffer_size % settings.batch_size
        epochs = [self._rng.permutation(settings.buffer_size) for _ in range(settings.num_epoch)]
        order = np.array(epochs)[:, :used].reshape(-1, settings.batch_size)
        return self._optimizer.run_epochs(order, stack, rates)


class ImaginedTRPO(ImaginedPPO):
    """TRPO's one step for the policy. PPO's epochs, given no advantages, train the critic alone."""

    def __init__(self, context: TrainerContext, simulator: ModelSimulator) -> None:
        super().__init__(context, simulator)
        self._step = tf.function(self._natural_step, jit_compile=True, autograph=False)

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


OPTIMIZERS: dict[str, type[ImaginedPPO | GradientAscent]] = {
    "ppo": ImaginedPPO,
    "trpo": ImaginedTRPO,
    "vpg": GradientAscent,
    "bptt": GradientAscent,
    "deterministic_bptt": GradientAscent,
    "svg": GradientAscent,
    "lbfgs": ImaginedLBFGS,
}
