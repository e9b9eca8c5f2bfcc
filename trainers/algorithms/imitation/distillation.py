"""Policy distillation (Rusu et al., 2016): fitting a network's actor to a finished model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.optimize import (
    SUPERVISED_CAPACITY,
    Objective,
    SupervisedOptimizer,
    masked_mean,
    stack_capacity,
    variables_in,
)
from trainers.networks.actions import gaussian_kl
from trainers.networks.layers import Tensor
from trainers.networks.policy_network import PolicyNetwork
from trainers.policies.teacher import Labels, Teacher
from trainers.specs import Array

TAG = "Losses/Distillation Loss"
BATCH_SIZE, LEARNING_RATE = 128, 1e-3
MIN_DEVIATION = 0.05  # which leaves a model that never explores some noise to learn with
PROBES = 32


class DistillationMinibatch(NamedTuple):
    """B sequences of T steps, laid end to end."""

    observations: Sequence[Tensor]  # per sensor, [B * T, *shape], raw
    masks: Tensor  # [B * T, choices]
    memory: Tensor  # [B, M], before each sequence
    labels: Labels  # [B * T, ...]
    loss_mask: Tensor  # [B * T]


class Distiller:
    """Minimizes the KL divergence from a teacher's actions, and the error in its memory.

    As the network learns the teacher's memory too, it can take over in the middle of an episode.
    """

    def __init__(self, context: TrainerContext, network: PolicyNetwork, teacher: Teacher) -> None:
        self._network, self._teacher, self._rng = network, teacher, context.rng
        self._length = network.settings.sequence_length
        self._sequences = max(BATCH_SIZE // self._length, 8)
        size = self._sequences * self._length
        self._capacity = stack_capacity(network.spec, size, SUPERVISED_CAPACITY)
        objective = Objective(self._loss, [TAG], LEARNING_RATE)
        actor = variables_in(network, "actor")
        self._optimizer = SupervisedOptimizer("distillation", actor, objective, context.use_xla)
        self.adam = self._optimizer.adam

    def label(self, batch: RolloutBatch) -> Labels:
        """Ask the teacher about each of a batch's steps."""
        memory = np.concatenate([each.memory for each in batch.trajectories])
        seen = batch.observed(np.arange(len(memory)))[: len(self._network.spec.observations)]
        return self._teacher.labels(seen, batch.masks > 0, memory)

    def divergence(self, batch: RolloutBatch, labels: Labels) -> float:
        """Return the loss on a whole batch."""
        stack = self._gather(batch, labels, np.arange(len(batch.steps))[None])
        return float(self._loss(tf.nest.map_structure(lambda a: tf.constant(a[0]), stack))[0])

    def learn(self, batch: RolloutBatch, labels: Labels, count: int) -> None:
        """Take `count` steps on random minibatches."""
        order = self._rng.integers(len(batch.steps), size=(count, self._sequences))
        self._optimizer(lambda rows: self._gather(batch, labels, rows), order, self._capacity)

    def disagreement(self) -> float:
        """Return the largest difference from the teacher's outputs, on random inputs."""
        network, rng = self._network, np.random.default_rng(0)
        seen = [rng.random((PROBES, *s.shape), np.float32) for s in network.spec.observations]
        for index, (_, mean, variance) in network.normalizer.moments.items():
            spread = np.sqrt(variance) * (variance < 1e30)
            seen[index] = (mean + spread * rng.normal(size=seen[index].shape)).astype(np.float32)
        masks = np.ones((PROBES, sum(network.spec.actions.branches)), np.float32)
        memory = 2 * rng.random((PROBES, network.memory_size), np.float32) - 1
        theirs = self._teacher.labels(seen, masks > 0, memory)
        policy, memory = network.policy([*map(tf.constant, seen)], masks, memory)
        ours = theirs._replace(memory=memory)
        if policy.mean is not None:
            towards_zero = tf.exp(policy.log_sigma) * np.where(theirs.mode > 0, -1, 1)
            mode, one_sigma = map(network.to_game, (policy.mean, policy.mean + towards_zero))
            ours = ours._replace(mode=mode, one_sigma=one_sigma)
        if policy.branches:
            ours = ours._replace(probabilities=np.hstack([*map(tf.nn.softmax, policy.branches)]))
        return float(np.abs(np.hstack(ours) - np.hstack(theirs)).max())

    def _gather(
        self, batch: RolloutBatch, labels: Labels, sequences: Array
    ) -> DistillationMinibatch:
        steps, loss_mask = batch.sequence_steps(sequences)
        return DistillationMinibatch(
            batch.observed(steps)[: len(self._network.spec.observations)],
            batch.masks[steps],
            batch.memory[sequences],
            Labels(*(each[steps] for each in labels)),
            loss_mask,
        )

    def _loss(self, minibatch: DistillationMinibatch) -> tuple[Tensor, Sequence[Tensor]]:
        network, labels = self._network, minibatch.labels
        policy, memory = network.policy(
            minibatch.observations, minibatch.masks, minibatch.memory, self._length
        )
        parts = []
        if policy.mean is not None:
            mean, one_sigma = map(network.from_game, (labels.mode, labels.one_sigma))
            sigma = tf.maximum(tf.abs(one_sigma - mean), MIN_DEVIATION)
            parts.append(gaussian_kl(mean, tf.math.log(sigma), policy.mean, policy.log_sigma))
        if policy.branches:
            log_probs = tf.concat([tf.nn.log_softmax(each) for each in policy.branches], 1)
            theirs = labels.probabilities
            parts.append((tf.math.xlogy(theirs, theirs) - theirs * log_probs) * minibatch.masks)
        if network.memory_size:
            parts.append(tf.square(memory - labels.memory) / network.memory_size)
        loss = masked_mean(tf.reduce_sum(tf.concat(parts, 1), 1), minibatch.loss_mask)
        return loss, [loss]
