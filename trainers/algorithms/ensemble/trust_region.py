"""The step of trust region policy optimization (Schulman et al., 2015). P counts parameters."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from trainers.networks.actions import ActionDistribution
from trainers.networks.layers import Function, Tensor

CONJUGATE_STEPS = 10
DAMPING = 0.01
FLATTEST = 0.1  # of the damped curvature, which keeps a step within the line search's reach
BACKTRACKS = 10
SHRINK = 0.7
TINY = 1e-20

Measure = Callable[[], Tensor]
"""Computes a number from the variables as they are now."""


def mean_kl(old: ActionDistribution, new: ActionDistribution) -> Tensor:
    """Give the KL divergence of the whole action, from `old` to `new`, averaged over states."""
    parts = []
    if old.mean is not None:
        widening = new.log_sigma - old.log_sigma
        shift = (new.mean - old.mean) * tf.exp(-new.log_sigma)
        parts.append(widening + 0.5 * (tf.exp(-2 * widening) + tf.square(shift) - 1))
    for before, after in zip(old.branches, new.branches, strict=True):
        surprise = tf.nn.log_softmax(before) - tf.nn.log_softmax(after)
        parts.append(tf.nn.softmax(before) * surprise)
    return tf.reduce_mean(tf.reduce_sum(tf.concat(parts, 1), 1))


def flat_gradient(measure: Measure, variables: Sequence[keras.Variable]) -> Tensor:
    """Give a measure's gradient [P]."""
    with tf.GradientTape() as tape:
        value = measure()
    return _flatten(tape.gradient(value, variables))


def fisher_product(kl: Measure, variables: Sequence[keras.Variable], vector: Tensor) -> Tensor:
    """Multiply a vector [P] by the Hessian of `kl`, which at its minimum is Fisher's matrix."""
    return flat_gradient(lambda: tf.reduce_sum(flat_gradient(kl, variables) * vector), variables)


def conjugate_gradient(product: Function, target: Tensor, steps: int) -> Tensor:
    """Approach the x [P] for which `product(x)`, a positive definite map, equals `target`."""

    def step(solution: Tensor, residual: Tensor, direction: Tensor) -> Tensor:
        image, size = product(direction), tf.reduce_sum(residual * residual)
        length = size / (tf.reduce_sum(direction * image) + TINY)
        residual -= length * image
        turn = tf.reduce_sum(residual * residual) / (size + TINY)
        return solution + length * direction, residual, residual + turn * direction

    start = tf.zeros_like(target), target, target
    return tf.while_loop(lambda *_: True, step, start, maximum_iterations=steps)[0]


def trust_region_step(
    objective: Measure,
    kl: Measure,
    sampled_kl: Measure,
    variables: Sequence[keras.Variable],
    bound: float,
) -> None:
    """Raise the objective along the natural gradient, with `kl` within the bound, or stay put.

    `sampled_kl` may use fewer states than `kl`, and only gives the curvature.
    """

    def product(vector: Tensor) -> Tensor:
        return fisher_product(sampled_kl, variables, vector) + DAMPING * vector

    start, baseline = _flatten(variables), objective()
    gradient = flat_gradient(objective, variables)
    direction = conjugate_gradient(product, gradient, CONJUGATE_STEPS)
    # For a conjugate gradient iterate x, x'(F + damping)x equals x'g. The damping steadies the
    # direction, but left in the length it would use up most of a young policy's bound.
    damped = tf.reduce_sum(direction * gradient)
    curvature = tf.maximum(damped - DAMPING * tf.reduce_sum(direction**2), FLATTEST * damped)
    longest = direction * tf.sqrt(2 * bound / (curvature + TINY))

    def attempt(share: Tensor, _: Tensor) -> Tensor:
        _assign(variables, start + share * longest)
        return share * SHRINK, (objective() > baseline) & (kl() <= bound)

    _, found = tf.while_loop(
        lambda _, found: ~found,
        attempt,
        (tf.constant(1.0), tf.constant(False)),
        maximum_iterations=BACKTRACKS,
    )
    _assign(variables, tf.where(found, _flatten(variables), start))


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def _assign(variables: Sequence[keras.Variable], flat: Tensor) -> None:
    pieces = tf.split(flat, [variable.value.shape.num_elements() for variable in variables])
    for variable, piece in zip(variables, pieces, strict=True):
        variable.assign(tf.reshape(piece, variable.shape))
