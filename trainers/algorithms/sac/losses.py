"""SAC's losses, as pure functions of tensors.

N counts steps, padding included, and S signals. A Q-function has C outputs, one for each
discrete choice or else one. The policy has E entropies: each branch's, then the continuous one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from trainers.algorithms.optimize import masked_mean
from trainers.networks.actions import LOG_SQRT_2PI, MASK_PENALTY, ActionDistribution
from trainers.networks.layers import Tensor

BRANCH_TARGET = 0.2  # a branch's target entropy, as a fraction of its maximum
MASKED_BELOW = MASK_PENALTY / 2  # how far a logit must be under the best to be a masked one


class PolicySample(NamedTuple):
    """The current policy's actions and entropies in the sampled states."""

    continuous: Tensor  # [N, continuous], one squashed sample; None without such actions
    weights: Tensor  # [N, C], of a Q-function's outputs
    entropies: Tensor  # [N, E]
    target_entropies: Tensor  # [N, E], the target entropies
    entropy_weights: Tensor  # [E], of the entropy bonus


class CriticEstimates(NamedTuple):
    """The critics' outputs, each [N, S]."""

    q_values: Sequence[Tensor]  # both Q-functions, for the stored actions
    policy_q_values: Sequence[Tensor]  # both, for the `PolicySample`
    values: Tensor
    q_targets: Tensor  # the reward plus the discounted target value of the next state


class SACLosses(NamedTuple):
    """Each is a mean over the steps that are not padding."""

    policy: Tensor
    q1: Tensor
    q2: Tensor
    value: Tensor
    coefficients: Tensor


def sample_policy(distribution: ActionDistribution, noise: Tensor) -> PolicySample:
    """Sample continuous actions with `noise` [N, continuous] (the reparameterization trick).

    Discrete actions are weighted by probability. As in ML-Agents, a step's value is the mean of
    its branches' values and entropy bonuses.
    """
    (steps, size), branches = noise.shape, distribution.branches
    entropies, target_entropies, entropy_weights = [], [], [1 / len(branches) for _ in branches]
    for logits in branches:
        entropies.append(-tf.reduce_sum(tf.nn.softmax(logits) * tf.nn.log_softmax(logits), 1))
        # Counting masked choices could set a target that no coefficient reaches.
        allowed = logits > tf.reduce_max(logits, 1, keepdims=True) - MASKED_BELOW
        target_entropies.append(
            BRANCH_TARGET * tf.math.log(tf.reduce_sum(tf.cast(allowed, tf.float32), 1))
        )
    continuous = None
    if distribution.mean is not None:
        sampled = distribution.mean + tf.exp(distribution.log_sigma) * noise
        log_jacobian = 2 * (math.log(2) - sampled - tf.nn.softplus(-2 * sampled))  # of tanh
        entropy = 0.5 * noise * noise + distribution.log_sigma + LOG_SQRT_2PI + log_jacobian
        continuous = tf.tanh(sampled)
        entropies.append(tf.reduce_sum(entropy, 1))
        target_entropies.append(-size * tf.ones(steps))
        entropy_weights.append(1.0)
    weights = _over_branches([tf.nn.softmax(logits) for logits in branches], steps)
    return PolicySample(
        continuous,
        weights,
        tf.stack(entropies, 1),
        tf.stack(target_entropies, 1),
        tf.constant(entropy_weights),
    )


def action_weights(discrete: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return the weights [N, C] that pick out the choices [N, branches]."""
    chosen = [tf.one_hot(discrete[:, index], size) for index, size in enumerate(sizes)]
    return _over_branches(chosen, discrete.shape[0])


def expected_q(outputs: Tensor, weights: Tensor) -> Tensor:
    """Reduce a Q-function's outputs [N, S, C] to [N, S]."""
    return tf.reduce_sum(outputs * weights[:, None], 2)


def sac_losses(
    estimates: CriticEstimates, sample: PolicySample, log_coefficients: Tensor, loss_mask: Tensor
) -> SACLosses:
    """Compute the losses of Haarnoja et al., 2018, with automatic entropy tuning.

    `log_coefficients` [E] are the logarithms of the temperature, alpha. The `policy` loss is for
    the actor's weights only.
    """

    def mean(values: Tensor) -> Tensor:
        return tf.reduce_mean(masked_mean(values, loss_mask))

    def error(predicted: Tensor, target: Tensor) -> Tensor:
        return 0.5 * mean(tf.square(predicted - tf.stop_gradient(target)))

    alpha = tf.stop_gradient(tf.exp(log_coefficients)) * sample.entropy_weights
    bonus = tf.reduce_sum(alpha * sample.entropies, 1, keepdims=True)
    surplus = tf.stop_gradient(sample.entropies - sample.target_entropies)
    return SACLosses(
        policy=-mean(estimates.policy_q_values[0] + bonus),
        q1=error(estimates.q_values[0], estimates.q_targets),
        q2=error(estimates.q_values[1], estimates.q_targets),
        value=error(estimates.values, tf.minimum(*estimates.policy_q_values) + bonus),
        coefficients=mean(log_coefficients * surplus),
    )


def _over_branches(probabilities: Sequence[Tensor], steps: int) -> Tensor:
    if not probabilities:
        return tf.ones((steps, 1))
    return tf.concat(probabilities, 1) / len(probabilities)
