"""The compiled part of SAC's update: gradient steps over a stack of minibatches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.optimize import (
    Adam,
    LoopResult,
    StepResult,
    flatten_steps,
    masked_mean,
    minibatch_loop,
    variables_in,
)
from trainers.algorithms.sac.critics import SoftActorCritic
from trainers.algorithms.sac.entropy import EntropyCoefficients
from trainers.algorithms.sac.losses import (
    CriticEstimates,
    SACLosses,
    action_weights,
    expected_q,
    sac_losses,
    sample_policy,
)
from trainers.networks.layers import Tensor
from trainers.settings.behavior import SACHyperparameters


class SACMinibatch(NamedTuple):
    """B sequences of T steps, N in all. In a stack of K, each array has a leading axis K."""

    observations: Sequence[Tensor]  # per sensor, [B, T + 1, *shape], raw
    memory: Tensor  # [B, M]
    masks: Tensor  # [N, choices]
    continuous: Tensor  # [N, continuous], as sampled
    discrete: Tensor  # [N, branches]
    rewards: Tensor  # [N, signals]
    discounts: Tensor  # [N, signals], 0 after a terminal step
    loss_mask: Tensor  # [N], 1.0 for a step and 0.0 for padding
    noise: Tensor  # [N, continuous], standard normal


class LastStepDetails(NamedTuple):
    """From the last gradient step, for TensorBoard. The arrays [N] are for the first signal."""

    gradients: dict[str, Tensor]
    advantages: Tensor
    q_values: Tensor
    q_targets: Tensor


class SACOptimizer:
    """Trains the actor, the critics and the entropy coefficients, and updates the target."""

    def __init__(
        self, network: SoftActorCritic, settings: SACHyperparameters, use_xla: bool
    ) -> None:
        self._network, self._tau = network, settings.tau
        self._length = network.settings.sequence_length
        self.coefficients = EntropyCoefficients(network.spec.actions, settings.init_entcoef)
        self._actor = variables_in(network, "actor")
        self._others = variables_in(network, "trunk", "q1", "q2", "value")
        self._others[self.coefficients.NAME] = self.coefficients.logs
        self.adam = Adam(self._actor | self._others)
        self._loop = tf.function(self._minimize, jit_compile=use_xla, autograph=False)

    def __call__(self, stack: SACMinibatch, count: int, learning_rate: float) -> LoopResult:
        """Take one step on each of the first `count` minibatches.

        The metrics are the `SACLosses`, the entropy and each signal's value. The extras are
        `LastStepDetails`.
        """
        result: LoopResult = self._loop(
            stack, np.array(count, np.int32), np.array(learning_rate, np.float32)
        )
        return result

    def _minimize(self, stack: SACMinibatch, count: Tensor, learning_rate: Tensor) -> LoopResult:
        variables = self._actor | self._others

        def step(minibatch: SACMinibatch) -> StepResult:
            result = self._differentiate(minibatch)
            self.adam.apply([result.extras.gradients[name] for name in variables], learning_rate)
            self._network.update_target(self._tau)
            return result

        _, steps, signals = stack.rewards.shape
        gradients = {name: tf.zeros(v.shape) for name, v in variables.items()}
        blank = LastStepDetails(gradients, *[tf.zeros(steps)] * 3)
        return minibatch_loop(step, stack, count, len(SACLosses._fields) + 1 + signals, blank)

    def _differentiate(self, minibatch: SACMinibatch) -> StepResult:
        network, length, loss_mask = self._network, self._length, minibatch.loss_mask
        observations = network.normalizer(
            [flatten_steps(each[:, :-1]) for each in minibatch.observations]
        )
        next_values = network.next_values(minibatch.observations)
        q_targets = minibatch.rewards + minibatch.discounts * next_values
        actions = network.to_game(minibatch.continuous)
        weights = action_weights(minibatch.discrete, network.spec.actions.branches)

        with tf.GradientTape(persistent=True) as tape:
            encoded, _ = network.body(observations, minibatch.memory, length)
            distribution = network.head(encoded, minibatch.masks)
            sample = sample_policy(distribution, minibatch.noise)
            features = network.trunk(observations, length)
            estimates = CriticEstimates(
                q_values=[expected_q(q(features, actions), weights) for q in network.q_networks],
                policy_q_values=[
                    expected_q(q(features, sample.continuous), sample.weights)
                    for q in network.q_networks
                ],
                values=network.value(features)[..., 0],
                q_targets=q_targets,
            )
            losses = sac_losses(estimates, sample, self.coefficients.logs.value, loss_mask)
            others = losses.q1 + losses.q2 + losses.value + losses.coefficients
        gradients = tape.gradient(losses.policy, self._actor) | tape.gradient(others, self._others)

        entropy = masked_mean(distribution.entropy()[:, None], loss_mask)
        metrics = tf.concat(
            [tf.stack(losses), entropy, masked_mean(estimates.values, loss_mask)], 0
        )
        q_values = estimates.q_values[0][:, 0]
        advantages = q_values - estimates.values[:, 0]
        return StepResult(
            metrics, LastStepDetails(gradients, advantages, q_values, q_targets[:, 0])
        )
