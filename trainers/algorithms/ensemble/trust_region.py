"""The step of trust region policy optimization (TRPO; Schulman et al., 2015).

P counts parameters.
"""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from trainers.algorithms.optimize import assign_flat, flatten
from trainers.networks.actions import ActionDistribution, gaussian_kl
from trainers.networks.layers import Function, Tensor

CG_ITERATIONS = 10
DAMPING = 0.01
MIN_CURVATURE = 0.1  # of the damped curvature, which keeps a step within the line search's reach
BACKTRACKS = 10
BACKTRACK_RATIO = 0.7
TINY = 1e-20

ScalarFunction = Callable[[], Tensor]
"""Computes a number from the variables as they are now."""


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
