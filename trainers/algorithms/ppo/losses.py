"""The PPO loss, as pure functions of tensors. N counts steps, padding included."""

from typing import NamedTuple

import tensorflow as tf

from trainers.algorithms.optimize import masked_mean
from trainers.networks.layers import Tensor
from trainers.settings.network import ACTION_SCALE

VALUE_WEIGHT = 0.5
BASELINE_WEIGHT = 0.25


class PPOTargets(NamedTuple):
    """What the loss compares the networks' outputs with."""

    old_log_probs: Tensor  # [N, components], of the policy that the update must stay close to
    advantages: Tensor  # [N, components], or [N, 1] if they are all the same
    returns: Tensor  # [N, signals]
    loss_mask: Tensor  # [N], 1.0 for a step and 0.0 for padding


class LossOptions(NamedTuple):
    """What a trainer changes in ML-Agents' loss."""

    rollback: bool = False  # whether to add `rollback_loss`
    barrier_weight: float = 0.0  # of a bonus for `mean_log_probs`, as a share of beta
    saturation_weight: float = 0.0  # of `saturation_loss`
    critic_weight: float = 1.0  # a factor on the value and baseline losses


class PPOLosses(NamedTuple):
    """The parts of the loss and its diagnostics, each a mean over the steps that are no padding."""

    policy: Tensor
    value: Tensor
    entropy: Tensor
    approximate_kl: Tensor
    clip_fraction: Tensor
    baseline: Tensor

    def total(self, entropy_bonus: Tensor, critic_weight: float = 1) -> Tensor:
        """Weigh the parts as ML-Agents does. The bonus is the entropy times beta."""
        critic = VALUE_WEIGHT * self.value + BASELINE_WEIGHT * self.baseline
        return self.policy + critic_weight * critic - entropy_bonus


def ppo_losses(
    log_probs: Tensor, entropy: Tensor, estimates: Tensor, targets: PPOTargets, epsilon: Tensor
) -> PPOLosses:
    """Compute the clipped policy loss (Schulman et al., 2017) and the value loss.

    Each component of `log_probs` [N, components] has a ratio of its own.
    `estimates` [N, 1 or 2, signals] holds the values and, for POCA, then the baselines.
    """
    mask = targets.loss_mask
    # Zeroing the padding here keeps an overflow in it from reaching the sum as inf * 0.
    log_ratio = (log_probs - targets.old_log_probs) * mask[:, None]
    ratio = tf.exp(log_ratio)
    clipped = tf.clip_by_value(ratio, 1 - epsilon, 1 + epsilon)
    objective = tf.minimum(ratio * targets.advantages, clipped * targets.advantages)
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


def saturation_loss(means: Tensor, loss_mask: Tensor) -> Tensor:
    """Measure how far the Gaussians' means [N, continuous] lie outside the actions' range.

    Far outside it every sample is clipped to the same action, so no other is ever tried.
    """
    excess = tf.nn.relu(tf.abs(means) / ACTION_SCALE - 1)
    return masked_mean(tf.reduce_sum(tf.square(excess), 1), loss_mask)


def rollback_loss(log_probs: Tensor, targets: PPOTargets, epsilon: Tensor) -> Tensor:
    """Measure how far actions' log-probabilities have fallen beyond twice the clip range.

    The clip only withdraws a gradient, so momentum can carry a good action's probability on to
    nothing. Fresh data repairs that at once, but stale data cannot. As a loss, this pushes back
    (after Wang et al., 2019, "Truly proximal policy optimization").
    """
    floor = targets.old_log_probs + 2 * tf.math.log(tf.nn.relu(1 - epsilon))
    return masked_mean(tf.reduce_mean(tf.nn.relu(floor - log_probs), 1), targets.loss_mask)
