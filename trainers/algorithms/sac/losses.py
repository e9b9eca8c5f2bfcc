"""SAC's losses, as pure functions of tensors.

N counts steps, padding included, and S signals. A Q-function has C outputs, one for each
discrete choice or else one. The policy has E entropies: each branch's, then the continuous one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from trainers.networks.actions import LOG_SQRT_2PI, MASK_PENALTY, ActionDistribution
from trainers.networks.layers import Tensor

BRANCH_TARGET = 0.2  # of the most entropy that a branch can have
MASKED_BELOW = MASK_PENALTY / 2  # how far a logit must be under the best to be a masked one


class PolicySample(NamedTuple):
    """What the current policy would do in place of the stored actions."""

    continuous: Tensor  # [N, continuous], one squashed sample; None without such actions
    weights: Tensor  # [N, C], of a Q-function's outputs
    entropies: Tensor  # [N, E]
    targets: Tensor  # [N, E], the entropies to aim for
    shares: Tensor  # [E], of the entropy bonus


class CriticEstimates(NamedTuple):
    """The critics' outputs, each [N, S]."""

    taken: Sequence[Tensor]  # both Q-functions, for the stored actions
    proposed: Sequence[Tensor]  # both, for the `PolicySample`
    values: Tensor
    backups: Tensor  # the reward, plus the target's discounted value of what followed


class SACLosses(NamedTuple):
    """Each is a mean over real steps."""

    policy: Tensor
    q1: Tensor
    q2: Tensor
    value: Tensor
    coefficients: Tensor


def propose(distribution: ActionDistribution, noise: Tensor) -> PolicySample:
    """Sample continuous actions with `noise` [N, continuous], and weigh all discrete ones.

    As in ML-Agents, a step's value is the mean of its branches' values and entropy bonuses.
    """
    (steps, size), branches = noise.shape, distribution.branches
    entropies, targets, shares = [], [], [1 / len(branches) for _ in branches]
    for logits in branches:
        entropies.append(-tf.reduce_sum(tf.nn.softmax(logits) * tf.nn.log_softmax(logits), 1))
        # Counting masked choices could set a target that no coefficient reaches.
        allowed = logits > tf.reduce_max(logits, 1, keepdims=True) - MASKED_BELOW
        targets.append(BRANCH_TARGET * tf.math.log(tf.reduce_sum(tf.cast(allowed, tf.float32), 1)))
    continuous = None
    if distribution.mean is not None:
        sampled = distribution.mean + tf.exp(distribution.log_sigma) * noise
        log_slope = 2 * (math.log(2) - sampled - tf.nn.softplus(-2 * sampled))  # of tanh
        surprise = 0.5 * noise * noise + distribution.log_sigma + LOG_SQRT_2PI + log_slope
        continuous = tf.tanh(sampled)
        entropies.append(tf.reduce_sum(surprise, 1))
        targets.append(-size * tf.ones(steps))
        shares.append(1.0)
    weights = _over_branches([tf.nn.softmax(logits) for logits in branches], steps)
    return PolicySample(
        continuous, weights, tf.stack(entropies, 1), tf.stack(targets, 1), tf.constant(shares)
    )


def taken_weights(discrete: Tensor, sizes: Sequence[int]) -> Tensor:
    """Give the weights [N, C] that pick out the choices [N, branches]."""
    chosen = [tf.one_hot(discrete[:, index], size) for index, size in enumerate(sizes)]
    return _over_branches(chosen, discrete.shape[0])


def weighed(outputs: Tensor, weights: Tensor) -> Tensor:
    """Reduce a Q-function's outputs [N, S, C] to [N, S]."""
    return tf.reduce_sum(outputs * weights[:, None], 2)


def real_mean(values: Tensor, real: Tensor) -> Tensor:
    """Average [N, X] over the steps where `real` [N] is 1.0."""
    return tf.reduce_sum(values * real[:, None], 0) / tf.reduce_sum(real)


def sac_losses(
    estimates: CriticEstimates, proposal: PolicySample, log_coefficients: Tensor, real: Tensor
) -> SACLosses:
    """Compute the losses of Haarnoja et al., 2018, with entropy coefficients [E] that are tuned.

    `policy` is to be minimized by the actor's weights only.
    """

    def mean(values: Tensor) -> Tensor:
        return tf.reduce_mean(real_mean(values, real))

    def error(found: Tensor, wanted: Tensor) -> Tensor:
        return 0.5 * mean(tf.square(found - tf.stop_gradient(wanted)))

    worth = tf.stop_gradient(tf.exp(log_coefficients)) * proposal.shares
    bonus = tf.reduce_sum(worth * proposal.entropies, 1, keepdims=True)
    surplus = tf.stop_gradient(proposal.entropies - proposal.targets)
    return SACLosses(
        policy=-mean(estimates.proposed[0] + bonus),
        q1=error(estimates.taken[0], estimates.backups),
        q2=error(estimates.taken[1], estimates.backups),
        value=error(estimates.values, tf.minimum(*estimates.proposed) + bonus),
        coefficients=mean(log_coefficients * surplus),
    )


def _over_branches(probabilities: Sequence[Tensor], steps: int) -> Tensor:
    if not probabilities:
        return tf.ones((steps, 1))
    return tf.concat(probabilities, 1) / len(probabilities)
