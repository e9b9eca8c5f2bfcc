"""The compiled part of an update: Adam steps over a stack of minibatches."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.optimize import Adam
from trainers.algorithms.poca.critic import GroupActorCritic
from trainers.algorithms.ppo.losses import PPOLosses, PPOTargets, overshoot, ppo_losses
from trainers.networks.actor_critic import ActorCritic, Sequences
from trainers.networks.layers import Tensor
from trainers.settings.behavior import PPOHyperparameters
from trainers.specs import Array

STACK_BYTES = 2**22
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


class StackResult(NamedTuple):
    """What came of one stack."""

    steps: int  # with the one that `target_kl` refused, if any
    sums: Array  # over those steps: the fields of `PPOLosses`
    halted: bool  # by `target_kl`


class PPOOptimizer:
    """Owns the optimizer. A stack always has the same shape, so it is compiled only once."""

    def __init__(
        self,
        network: ActorCritic | GroupActorCritic,
        settings: PPOHyperparameters,
        signals: int,
        use_xla: bool,
        *,
        stale: bool = False,
    ) -> None:
        self._network, self._settings, self._signals = network, settings, signals
        self._stale = stale
        self._length = network.settings.sequence_length
        self._variables = list(network.trainable.values())
        self.optimizer = Adam(network.trainable)
        self._run = tf.function(self._minimize, jit_compile=use_xla, autograph=False)
        self._gradients: list[Tensor] = []

        self.sequences = settings.batch_size // self._length
        inputs = sum(math.prod(sensor.shape) for sensor in network.spec.observations)
        steps = settings.num_epoch * (settings.buffer_size // settings.batch_size + 1)
        self.capacity = max(min(steps, STACK_BYTES // (4 * inputs * settings.batch_size)), 1)

    def __call__(self, stack: PPOMinibatch, count: int, rates: ScheduledValues) -> StackResult:
        """Take one step for each of the first `count` minibatches in the stack."""
        steps, sums, halted, gradients = self._run(
            stack, np.array(count, np.int32), np.array(rates, np.float32)
        )
        self._gradients = gradients
        return StackResult(int(steps), sums.numpy(), bool(halted))

    def run_epochs(
        self, order: Array, gather: Callable[[Array], PPOMinibatch], rates: ScheduledValues
    ) -> PPOLosses:
        """Step on minibatches [K, B] of sequence numbers, and return the mean losses.

        `gather` makes a stack of some of them.
        """
        sums, taken = np.zeros(len(PPOLosses._fields)), 0
        for start in range(0, len(order), self.capacity):
            chosen = order[start : start + self.capacity]
            stack = gather(np.resize(chosen, (self.capacity, self.sequences)))
            result = self(stack, len(chosen), rates)
            sums, taken = sums + result.sums, taken + result.steps
            if result.halted:
                break
        return PPOLosses(*(sums / taken).tolist())

    def compile(self) -> None:
        """Trace and compile, by taking no steps on a blank stack."""
        network, steps = self._network, self.sequences * self._length
        actions = network.spec.actions
        ratios = 1 if self._settings.joint_ratio else actions.continuous + len(actions.branches)

        def blank(*shape: int, dtype: str = "float32") -> Array:
            return np.zeros((self.capacity, *shape), dtype)

        sensors = [blank(steps, *s.shape, dtype=s.dtype) for s in network.spec.observations]
        memory = blank(self.sequences, network.memory_size)
        stack = PPOMinibatch(
            Sequences(sensors, blank(steps, sum(actions.branches)), memory, memory),
            blank(steps, actions.continuous),
            blank(steps, len(actions.branches), dtype="int32"),
            PPOTargets(
                blank(steps, ratios),
                blank(steps, ratios),
                blank(steps, self._signals),
                blank(steps),
            ),
        )
        self(stack, 0, ScheduledValues(0, 0, 0))

    def gradients(self) -> dict[str, Array]:
        """Give the gradients of the latest step, before any clipping, by variable name."""
        named = zip(self._network.trainable, self._gradients, strict=True)
        return {name: gradient.numpy() for name, gradient in named}

    def _minimize(self, stack: PPOMinibatch, count: Tensor, rates: Tensor) -> Tensor:
        learning_rate, beta, epsilon = tf.unstack(rates)
        target_kl, limit = self._settings.target_kl, self._settings.max_grad_norm

        def step(index: Tensor, sums: Tensor, _: Tensor, __: Tensor) -> Tensor:
            minibatch = tf.nest.map_structure(lambda array: tf.gather(array, index), stack)
            losses, gradients = self._differentiate(minibatch, beta, epsilon)
            clipped = tf.clip_by_global_norm(gradients, limit)[0] if limit else gradients
            if target_kl:
                halt = losses.approximate_kl > KL_MARGIN * target_kl
                tf.cond(halt, lambda: None, lambda: self.optimizer.apply(clipped, learning_rate))
            else:
                halt = tf.constant(False)
                self.optimizer.apply(clipped, learning_rate)
            return index + 1, sums + tf.stack(losses), halt, gradients

        sums = tf.zeros(len(PPOLosses._fields))
        return tf.while_loop(
            lambda index, _, halted, __: (index < count) & ~halted,
            step,
            (0, sums, tf.constant(False), [tf.zeros(v.shape) for v in self._variables]),
            parallel_iterations=1,
        )

    def _differentiate(
        self, minibatch: PPOMinibatch, beta: Tensor, epsilon: Tensor
    ) -> tuple[PPOLosses, list[Tensor]]:
        with tf.GradientTape() as tape:
            distribution, estimates = self._network(minibatch.inputs, self._length)
            log_probs = distribution.log_probs(minibatch.continuous, minibatch.discrete)
            if self._settings.joint_ratio:
                log_probs = tf.reduce_sum(log_probs, 1, keepdims=True)
            entropy = distribution.entropy()
            losses = ppo_losses(log_probs, entropy, estimates, minibatch.targets, epsilon)
            total = losses.total(beta)
            if self._stale:
                total += overshoot(log_probs, minibatch.targets, epsilon)
        return losses, tape.gradient(total, self._variables)
