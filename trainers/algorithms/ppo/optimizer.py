"""The compiled part of a PPO update: Adam steps over a stack of minibatches."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.optimize import (
    Adam,
    LoopResult,
    StepResult,
    masked_mean,
    minibatch_loop,
    run_stacks,
    stack_capacity,
)
from trainers.algorithms.ppo.losses import (
    LossOptions,
    PPOLosses,
    PPOTargets,
    ppo_losses,
    rollback_loss,
    saturation_loss,
)
from trainers.networks.actor_critic import OnPolicyNetwork, Sequences
from trainers.networks.layers import Tensor
from trainers.settings.behavior import PPOHyperparameters
from trainers.specs import Array

KL_MARGIN = 1.5  # over `target_kl`, as in Stable-Baselines3


class PPOMinibatch(NamedTuple):
    """B sequences of T steps. In a stack of K minibatches, each array has a leading axis K."""

    inputs: Sequences
    continuous: Tensor  # [B * T, continuous]
    discrete: Tensor  # [B * T, branches]
    targets: PPOTargets


class ScheduledValues(NamedTuple):
    """The hyperparameters that follow a schedule."""

    learning_rate: float
    beta: float
    epsilon: float


def with_critic_rate(
    values: ScheduledValues, settings: PPOHyperparameters, factor: float = 1
) -> Array:
    """Return the values and the critic's learning rate [4], which follows the same schedule."""
    critic_rate = values.learning_rate
    if settings.critic_learning_rate is not None:
        share = values.learning_rate / settings.learning_rate if settings.learning_rate else 1
        critic_rate = factor * share * settings.critic_learning_rate
    return np.array([*values, critic_rate], np.float32)


class PPOOptimizer:
    """Minimizes the PPO loss. A stack always has the same shape, so it is compiled only once."""

    def __init__(
        self,
        network: OnPolicyNetwork,
        settings: PPOHyperparameters,
        signals: int,
        use_xla: bool,
        options: LossOptions | None = None,
    ) -> None:
        self._network, self._settings, self._signals = network, settings, signals
        self._options = options or LossOptions()
        actions = network.spec.actions
        self._entropy_weights = np.ones(
            len(actions.branches) + bool(actions.continuous), np.float32
        )
        self._length = network.settings.sequence_length
        self._variables = list(network.trainable.values())
        self.adam = Adam(network.trainable)
        self._loop = tf.function(self._minimize, jit_compile=use_xla, autograph=False)
        self._gradients: list[Tensor] = []

        self.sequences = settings.batch_size // self._length
        steps = settings.num_epoch * (settings.buffer_size // settings.batch_size + 1)
        self._capacity = stack_capacity(network.spec, settings.batch_size, steps)

    def run_epochs(
        self,
        order: Array,
        gather: Callable[[Array], PPOMinibatch],
        values: ScheduledValues,
        critic_factor: float = 1,
        entropy_weights: Array | float = 1,
    ) -> PPOLosses:
        """Step on minibatches [K, B] of sequence numbers, and return the mean losses.

        `gather` makes a stack of some of them. `critic_factor` scales `critic_learning_rate`, and
        `entropy_weights` [G] scale beta for each column of `ActionDistribution.entropies`.
        """
        scheduled = with_critic_rate(values, self._settings, critic_factor)
        loop = partial(self._loop, scheduled, np.float32(self._entropy_weights * entropy_weights))
        means, self._gradients = run_stacks(loop, gather, order, self._capacity)
        return PPOLosses(*means)

    def compile(self) -> None:
        """Trace and compile, by taking no steps on a blank stack."""
        network, steps = self._network, self.sequences * self._length
        actions = network.spec.actions
        ratios = 1 if self._settings.joint_ratio else actions.continuous + len(actions.branches)

        def blank(*shape: int, dtype: str = "float32") -> Array:
            return np.zeros((self._capacity, *shape), dtype)

        sensors = [blank(steps, *s.shape, dtype=s.dtype) for s in network.spec.observations]
        memory, per_ratio = blank(self.sequences, network.memory_size), blank(steps, ratios)
        stack = PPOMinibatch(
            Sequences(sensors, blank(steps, sum(actions.branches)), memory, memory),
            blank(steps, actions.continuous),
            blank(steps, len(actions.branches), dtype="int32"),
            PPOTargets(per_ratio, per_ratio, blank(steps, self._signals), blank(steps)),
        )
        self._loop(np.zeros(4, np.float32), self._entropy_weights, stack, np.array(0, np.int32))

    def gradients(self) -> dict[str, Array]:
        """Return the gradients of the latest step, before any clipping, by variable name."""
        named = zip(self._network.trainable, self._gradients, strict=True)
        return {name: gradient.numpy() for name, gradient in named}

    def _minimize(
        self, scheduled: Tensor, entropy_weights: Tensor, stack: PPOMinibatch, count: Tensor
    ) -> LoopResult:
        learning_rate, beta, epsilon, critic_rate = tf.unstack(scheduled)
        rates = [
            critic_rate if name.startswith("critic/") else learning_rate
            for name in self._network.trainable
        ]
        target_kl, limit = self._settings.target_kl, self._settings.max_grad_norm

        def step(minibatch: PPOMinibatch) -> StepResult:
            losses, gradients = self._differentiate(minibatch, beta * entropy_weights, epsilon)
            clipped = tf.clip_by_global_norm(gradients, limit)[0] if limit else gradients
            if not target_kl:
                self.adam.apply(clipped, rates)
                return StepResult(tf.stack(losses), gradients)
            halt = losses.approximate_kl > KL_MARGIN * target_kl
            tf.cond(halt, lambda: None, lambda: self.adam.apply(clipped, rates))
            return StepResult(tf.stack(losses), gradients, halt)

        zeros = [tf.zeros(variable.shape) for variable in self._variables]
        return minibatch_loop(step, stack, count, len(PPOLosses._fields), zeros)

    def _differentiate(
        self, minibatch: PPOMinibatch, betas: Tensor, epsilon: Tensor
    ) -> tuple[PPOLosses, list[Tensor]]:
        targets, options = minibatch.targets, self._options
        with tf.GradientTape() as tape:
            distribution, estimates = self._network(minibatch.inputs, self._length)
            log_probs = distribution.log_probs(minibatch.continuous, minibatch.discrete)
            if self._settings.joint_ratio:
                log_probs = tf.reduce_sum(log_probs, 1, keepdims=True)
            entropies = distribution.entropies()
            losses = ppo_losses(log_probs, tf.reduce_sum(entropies, 1), estimates, targets, epsilon)
            bonus = tf.reduce_sum(betas * masked_mean(entropies, targets.loss_mask))
            total = losses.total(bonus, options.critic_weight)
            if options.barrier_weight and distribution.sizes:
                barriers = masked_mean(distribution.mean_log_probs(), targets.loss_mask)
                barrier = tf.reduce_sum(betas[: len(distribution.sizes)] * barriers)
                total -= options.barrier_weight * barrier
            if options.saturation_weight and distribution.mean is not None:
                saturation = saturation_loss(distribution.mean, targets.loss_mask)
                total += options.saturation_weight * saturation
            if options.rollback:
                total += rollback_loss(log_probs, targets, epsilon)
        return losses, tape.gradient(total, self._variables)
