"""The PPO loss, as pure functions of tensors. N counts steps, padding included."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from trainers.algorithms.optimize import masked_mean
from trainers.networks.layers import Tensor

VALUE_WEIGHT = 0.5
BASELINE_WEIGHT = 0.25
SPO_DAMPING = 0.2
MAX_SPO_RATIO = 20.0  # beyond it, one step's penalty would outweigh its whole minibatch

Surrogate = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Maps probability ratios, advantages and epsilon to the objective that the policy maximizes."""


class PPOTargets(NamedTuple):
    """What the loss compares the networks' outputs with."""

    old_log_probs: Tensor  # [N, components], of the policy that the update must stay close to
    advantages: Tensor  # [N, components], or [N, 1] if they are all the same
    returns: Tensor  # [N, signals]
    loss_mask: Tensor  # [N], 1.0 for a step and 0.0 for padding


class PPOLosses(NamedTuple):
    """The parts of the loss and its diagnostics, each a mean over the steps that are no padding."""

    policy: Tensor
    value: Tensor
    entropy: Tensor
    approximate_kl: Tensor
    clip_fraction: Tensor
    baseline: Tensor

    def total(self, beta: Tensor) -> Tensor:
        """Weigh the parts as ML-Agents does."""
        critic = VALUE_WEIGHT * self.value + BASELINE_WEIGHT * self.baseline
        return self.policy + critic - beta * self.entropy


def clipped_surrogate(ratio: Tensor, advantages: Tensor, epsilon: Tensor) -> Tensor:
    """Return PPO's clipped surrogate objective (Schulman et al., 2017)."""
    clipped = tf.clip_by_value(ratio, 1 - epsilon, 1 + epsilon)
    return tf.minimum(ratio * advantages, clipped * advantages)


def spo_surrogate(ratio: Tensor, advantages: Tensor, epsilon: Tensor) -> Tensor:
    """Return the objective of Simple Policy Optimization (Xie et al., 2025).

    For a large advantage it peaks near a ratio of 1 ± epsilon. Past that, the clip only withdraws
    its gradient, whereas this pulls the ratio back. `SPO_DAMPING` is our addition: it makes the
    step for a small advantage small too.
    """
    ratio = tf.minimum(ratio, MAX_SPO_RATIO)
    stiffness = tf.abs(advantages) + SPO_DAMPING
    return ratio * advantages - stiffness / (2 * epsilon) * tf.square(ratio - 1)


def ppo_losses(
    log_probs: Tensor,
    entropy: Tensor,
    estimates: Tensor,
    targets: PPOTargets,
    epsilon: Tensor,
    surrogate: Surrogate = clipped_surrogate,
) -> PPOLosses:
    """Compute the policy loss and the value loss.

    Each component of `log_probs` [N, components] has a ratio of its own.
    `estimates` [N, 1 or 2, signals] holds the values and, for POCA, then the baselines.
    """
    mask = targets.loss_mask
    # Zeroing the padding here keeps an overflow in it from reaching the sum as inf * 0.
    log_ratio = (log_probs - targets.old_log_probs) * mask[:, None]
    ratio = tf.exp(log_ratio)
    objective = surrogate(ratio, targets.advantages, epsilon)
    outside = tf.cast((ratio < 1 - epsilon) | (ratio > 1 + epsilon), tf.float32)
    errors = tf.reduce_mean(tf.square(estimates - targets.returns[:, None]), 2)
    return PPOLosses(
        policy=-masked_mean(tf.reduce_mean(objective, 1), mask),
        value=masked_mean(errors[:, 0], mask),
        entropy=masked_mean(entropy, mask),
        approximate_kl=masked_mean(tf.reduce_sum(ratio - 1 - log_ratio, 1), mask),
        clip_fraction=masked_mean(tf.reduce_mean(outside, 1), mask),
        baseline=masked_mean(tf.reduce_sum(errors[:, 1:], 1), mask),
    )


def rollback_loss(log_probs: Tensor, targets: PPOTargets, epsilon: Tensor) -> Tensor:
    """Measure how far actions' log-probabilities have fallen beyond twice the clip range.

    The clip only withdraws a gradient, so momentum can carry a good action's probability on to
    nothing. Fresh data repairs that at once, but stale data cannot. As a loss, this pushes back
    (after Wang et al., 2019, "Truly proximal policy optimization").
    """
    floor = targets.old_log_probs + 2 * tf.math.log(tf.nn.relu(1 - epsilon))
    return masked_mean(tf.reduce_mean(tf.nn.relu(floor - log_probs), 1), targets.loss_mask)
