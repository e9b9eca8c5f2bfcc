"""The compiled part of SAC's update: gradient steps over a stack of minibatches."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from trainers.algorithms.optimize import Adam
from trainers.algorithms.ppo.optimizer import STACK_BYTES
from trainers.algorithms.sac.critics import SoftActorCritic, end_to_end
from trainers.algorithms.sac.losses import (
    CriticEstimates,
    SACLosses,
    propose,
    real_mean,
    sac_losses,
    taken_weights,
    weighed,
)
from trainers.networks.layers import Tensor
from trainers.settings.behavior import SACHyperparameters
from trainers.specs import ActionSpec, Array

LARGEST_STACK = 128
LOG_ZERO = -1e9  # finite, and too large for a gradient step to move


class SACMinibatch(NamedTuple):
    """B sequences of T steps, N in all. In a stack of K, each array has a leading axis K."""

    observations: Sequence[Tensor]  # per sensor, [B, T + 1, *shape], raw
    memory: Tensor  # [B, M]
    masks: Tensor  # [N, choices]
    continuous: Tensor  # [N, continuous], as sampled
    discrete: Tensor  # [N, branches]
    rewards: Tensor  # [N, signals]
    discounts: Tensor  # [N, signals], 0 where nothing follows
    real: Tensor  # [N], 1.0 for a step and 0.0 for padding
    noise: Tensor  # [N, continuous], standard normal


class SACMetrics(NamedTuple):
    """Figures of one gradient step, or their sums over several."""

    losses: Tensor  # the fields of `SACLosses`
    entropy: Tensor  # [1]
    values: Tensor  # [signals]


class LastStepDetails(NamedTuple):
    """What the latest gradient step saw. The arrays [N] are for the first signal."""

    gradients: dict[str, Tensor]
    q_values: Tensor
    backups: Tensor
    advantages: Tensor


class EntropyCoefficients:
    """One for each branch, then one for all continuous actions.

    They are no part of the network, so that a run which starts from another has its own.
    """

    NAME = "log_entropy_coefficients"

    def __init__(self, actions: ActionSpec, initial: float) -> None:
        count = len(actions.branches) + bool(actions.continuous)
        log = math.log(initial) if initial else LOG_ZERO
        self.logs = keras.Variable(np.full(count, log), dtype="float32")

    def state_dict(self) -> dict[str, Array]:
        """Copy out their logarithms."""
        return {self.NAME: self.logs.numpy()}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Take back what `state_dict` returned."""
        self.logs.assign(arrays[self.NAME])


class SACOptimizer:
    """Owns the optimizer. A stack always has the same shape, so it is compiled only once."""

    def __init__(
        self, network: SoftActorCritic, settings: SACHyperparameters, use_xla: bool
    ) -> None:
        self._network, self._tau = network, settings.tau
        self._length = network.settings.sequence_length
        self.coefficients = EntropyCoefficients(network.spec.actions, settings.init_entcoef)
        self._actor = network.within("actor")
        self._others = network.within("trunk", "q1", "q2", "value")
        self._others[self.coefficients.NAME] = self.coefficients.logs
        self.optimizer = Adam(self._actor | self._others)
        self._run = tf.function(self._minimize, jit_compile=use_xla, autograph=False)

        self.sequences = settings.batch_size // self._length
        inputs = sum(math.prod(sensor.shape) for sensor in network.spec.observations)
        size = 4 * inputs * self.sequences * (self._length + 1)
        self.capacity = max(min(STACK_BYTES // size, LARGEST_STACK), 1)

    def __call__(
        self, stack: SACMinibatch, count: int, learning_rate: float
    ) -> tuple[SACMetrics, LastStepDetails]:
        """Take one step for each of the first `count` minibatches, and sum their figures."""
        _, sums, details = self._run(
            stack, np.array(count, np.int32), np.array(learning_rate, np.float32)
        )
        return SACMetrics(*(each.numpy() for each in sums)), details

    def _minimize(self, stack: SACMinibatch, count: Tensor, learning_rate: Tensor) -> Tensor:
        variables = self._actor | self._others

        def step(index: Tensor, sums: SACMetrics, _: LastStepDetails) -> Tensor:
            minibatch = tf.nest.map_structure(lambda array: tf.gather(array, index), stack)
            means, details = self._differentiate(minibatch)
            self.optimizer.apply([details.gradients[n] for n in variables], learning_rate)
            self._network.move_target(self._tau)
            return index + 1, tf.nest.map_structure(tf.add, sums, means), details

        _, steps, signals = stack.rewards.shape
        sums = SACMetrics(tf.zeros(len(SACLosses._fields)), tf.zeros(1), tf.zeros(signals))
        gradients = {name: tf.zeros(v.shape) for name, v in variables.items()}
        start = 0, sums, LastStepDetails(gradients, *[tf.zeros(steps)] * 3)
        return tf.while_loop(lambda index, *_: index < count, step, start, parallel_iterations=1)

    def _differentiate(self, minibatch: SACMinibatch) -> tuple[SACMetrics, LastStepDetails]:
        network, length, real = self._network, self._length, minibatch.real
        seen = network.normalizer([end_to_end(each[:, :-1]) for each in minibatch.observations])
        next_values = network.next_values(minibatch.observations)
        backups = minibatch.rewards + minibatch.discounts * next_values
        played = network.to_game(minibatch.continuous)
        chosen = taken_weights(minibatch.discrete, network.spec.actions.branches)

        with tf.GradientTape(persistent=True) as tape:
            encoded, _ = network.body(seen, minibatch.memory, length)
            distribution = network.head(encoded, minibatch.masks)
            proposal = propose(distribution, minibatch.noise)
            twins, shared = network.twins, network.trunk(seen, length)
            estimates = CriticEstimates(
                taken=[weighed(q(shared, played), chosen) for q in twins],
                proposed=[weighed(q(shared, proposal.continuous), proposal.weights) for q in twins],
                values=network.value(shared)[..., 0],
                backups=backups,
            )
            losses = sac_losses(estimates, proposal, self.coefficients.logs.value, real)
            others = losses.q1 + losses.q2 + losses.value + losses.coefficients
        gradients = tape.gradient(losses.policy, self._actor) | tape.gradient(others, self._others)

        entropy = real_mean(distribution.entropy()[:, None], real)
        means = SACMetrics(tf.stack(losses), entropy, real_mean(estimates.values, real))
        q_values = estimates.taken[0][:, 0]
        return means, LastStepDetails(
            gradients, q_values, backups[:, 0], q_values - estimates.values[:, 0]
        )
