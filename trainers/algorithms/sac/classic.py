"""Soft actor-critic with the meanings that ML-Agents gives its settings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.optimize import (
    LoopResult,
    StepResult,
    flatten_steps,
    masked_mean,
)
from trainers.algorithms.sac.critics import SoftActorCritic
from trainers.algorithms.sac.losses import (
    CriticEstimates,
    SACLosses,
    action_weights,
    expected_q,
    sac_losses,
    sample_policy,
)
from trainers.algorithms.sac.optimizer import LastStepDetails, SACOptimizer, UpdateParameters
from trainers.algorithms.sac.replay_buffer import ReplaySample
from trainers.algorithms.sac.trainer import ReplayTrainer
from trainers.networks.layers import Tensor
from trainers.settings.behavior import SACHyperparameters
from trainers.specs import Array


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


class ClassicOptimizer(SACOptimizer):
    """Its metrics are the `SACLosses`, the entropy and each signal's value."""

    def __init__(
        self, network: SoftActorCritic, settings: SACHyperparameters, use_xla: bool
    ) -> None:
        super().__init__(network, settings, len(SACLosses._fields) + 1, use_xla)
        self._network = network

    def _differentiate(self, minibatch: SACMinibatch, parameters: UpdateParameters) -> StepResult:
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
        gradients = tape.gradient(losses.policy, self._actor)
        gradients |= tape.gradient(others, self._critics | self._logs)

        entropy = masked_mean(distribution.entropy()[:, None], loss_mask)
        metrics = tf.concat(
            [tf.stack(losses), entropy, masked_mean(estimates.values, loss_mask)], 0
        )
        q_values = estimates.q_values[0][:, 0]
        advantages = q_values - estimates.values[:, 0]
        return StepResult(
            metrics, LastStepDetails(gradients, advantages, q_values, q_targets[:, 0])
        )


class SACTrainer(ReplayTrainer):
    """Learns two Q-functions and a value function from one-step returns."""

    def __init__(self, context: TrainerContext) -> None:
        settings = context.settings
        network = SoftActorCritic(
            context.spec, settings.network_settings, context.rng, list(settings.signals)
        )
        super().__init__(context, network)
        self._optimizer = ClassicOptimizer(network, self._sac, context.use_xla)
        self.parts += [self._optimizer.adam, self._optimizer.coefficients]

    def _step(
        self, sample: ReplaySample, count: int, learning_rate: float, rng: np.random.Generator
    ) -> LoopResult:
        rewards, discounts = self._rewards(sample, count)
        continuous = self._by_step(sample.continuous)
        stack = SACMinibatch(
            observations=[self._by_sequence(each) for each in sample.observations],
            memory=self._by_sequence(sample.memory),
            masks=self._by_step(sample.masks),
            continuous=continuous,
            discrete=self._by_step(sample.discrete, np.int32),
            rewards=self._by_step(rewards),
            discounts=self._by_step(discounts),
            loss_mask=self._by_step(sample.loss_mask),
            noise=rng.standard_normal(continuous.shape, np.float32),
        )
        return self._optimizer(stack, count, UpdateParameters(learning_rate))

    def _scalars(self, means: Array) -> dict[str, float]:
        count = len(SACLosses._fields)
        losses = SACLosses(*means[:count].tolist())
        return {
            **self._signals.by_tag("Policy/{} Value", means[count + 1 :]),
            **self._optimizer.coefficients.by_tag(),
            "Losses/Policy Loss": losses.policy,
            "Losses/Value Loss": losses.value,
            "Losses/Q1 Loss": losses.q1,
            "Losses/Q2 Loss": losses.q2,
            "Policy/Entropy": means[count].item(),
        }
