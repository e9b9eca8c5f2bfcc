"""Behavioral cloning (BC), beside any trainer or by itself."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import Stateful, Trainer, TrainerContext, first_step
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.imitation.demonstrations import clip_to_policy_range, demonstrations
from trainers.algorithms.metrics import report_scalars
from trainers.algorithms.optimize import (
    SUPERVISED_CAPACITY,
    Objective,
    SupervisedOptimizer,
    masked_mean,
    stack_capacity,
    variables_in,
)
from trainers.errors import SettingsError
from trainers.events import Updated
from trainers.networks.layers import Tensor
from trainers.networks.policy_network import PolicyNetwork
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import BehavioralCloningSettings, BehaviorSettings
from trainers.specs import Array

TAG = "Losses/Pretraining Loss"

AUTO_PASSES = 20  # about as often as PPO under `auto` learns from a step
DEFAULT_EPOCHS = 3  # beside a trainer that has no `num_epoch`


class CloningMinibatch(NamedTuple):
    """A minibatch of B sequences of T steps, laid end to end."""

    sequences: Tensor  # [B], their indices
    observations: Sequence[Tensor]  # per sensor, [B * T, *shape], raw
    masks: Tensor  # [B * T, choices]
    continuous: Tensor  # [B * T, continuous], in the game's units
    discrete: Tensor  # [B * T, branches]
    loss_mask: Tensor  # [B * T], 1.0 for a step and 0.0 for padding
    noise: Tensor  # [B * T, continuous]


def cloning_loss(errors: Tensor, log_probs: Tensor, loss_mask: Tensor) -> Tensor:
    """Add the mean squared error to the mean cross-entropy, over steps in `loss_mask` [N].

    `errors` is [N, continuous], and `log_probs` [N, branches] is of the expert's choices.
    """
    parts = [part for part in (tf.square(errors), -log_probs) if part.shape[1]]
    per_step = tf.add_n([tf.reduce_mean(part, 1) for part in parts])
    return masked_mean(per_step, loss_mask)


class CloningOptimizer:
    """Fits a network's actor to an expert's sequences, with an optimizer of its own.

    Each sequence starts from the memory that the previous sequence of its episode ended with, the
    last time that one was trained on. So an LSTM sees the memories of a long episode, as it will
    in the game, with no extra pass over the demonstrations.
    """

    def __init__(
        self, context: TrainerContext, network: PolicyNetwork, expert: RolloutBatch, batch_size: int
    ) -> None:
        self._network, self._expert, self._rng = network, expert, context.rng
        self._length, sequences = network.settings.sequence_length, len(expert.steps)
        self._sequences = min(max(batch_size // self._length, 1), sequences)
        size = self._sequences * self._length
        self._capacity = stack_capacity(network.spec, size, SUPERVISED_CAPACITY)

        self._targets = clip_to_policy_range(expert.continuous, network, context.behavior)
        # Row i + 1 is the memory after sequence i. Row 0 stays blank, for an episode's first.
        self._memory = tf.Variable(tf.zeros((sequences + 1, network.memory_size)), trainable=False)
        follows = np.diff(expert.owners, prepend=-1) == 0
        self._before = (np.arange(sequences) * follows).astype(np.int32)

        self._learning_rate = tf.Variable(0.0)
        actor = variables_in(network, "actor")
        objective = Objective(self._loss, [TAG], self._learning_rate)
        self._optimizer = SupervisedOptimizer("cloning", actor, objective, context.use_xla)
        self.adam = self._optimizer.adam

    def batches_in(self, samples: int) -> int:
        """Count the minibatches in an epoch of at most `samples` steps; 0 means all."""
        per_epoch = len(self._expert.steps) // self._sequences
        wanted = max(samples // (self._sequences * self._length), 1)
        return min(per_epoch, wanted) if samples else per_epoch

    def learn(self, count: int, learning_rate: float) -> dict[str, float]:
        """Take `count` steps, sampling without replacement within each epoch."""
        total, per_epoch = len(self._expert.steps), self.batches_in(0)
        epochs = [
            self._rng.choice(total, (min(count - done, per_epoch), self._sequences), replace=False)
            for done in range(0, count, per_epoch)
        ]
        self._learning_rate.assign(learning_rate)
        return self._optimizer(self._gather, np.concatenate(epochs), self._capacity)

    def _gather(self, sequences: Array) -> CloningMinibatch:
        expert = self._expert
        steps, loss_mask = expert.sequence_steps(sequences)
        targets = self._targets[steps]
        return CloningMinibatch(
            sequences.astype(np.int32),
            expert.observed(steps),
            expert.masks[steps],
            targets,
            expert.discrete[steps],
            loss_mask,
            self._rng.standard_normal(targets.shape, np.float32),
        )

    def _loss(self, minibatch: CloningMinibatch) -> tuple[Tensor, Sequence[Tensor]]:
        network = self._network
        before = tf.gather(self._before, minibatch.sequences)
        memory = tf.gather(self._memory, before) if network.memory_size else None
        policy, memory = network.policy(
            minibatch.observations, minibatch.masks, memory, self._length
        )
        if network.memory_size:
            after = tf.stop_gradient(memory[self._length - 1 :: self._length])
            after = tf.where(tf.math.is_finite(after), after, 0.0)  # a rollback does not reach it
            self._memory.scatter_nd_update(minibatch.sequences[:, None] + 1, after)
        errors = log_probs = minibatch.noise[:, :0]
        if policy.mean is not None:
            # The error is a sample's, so the noise shrinks too. Its gradient skips the game's
            # limits, or a mean that had strayed beyond them could not come back.
            sampled = policy.mean + tf.exp(policy.log_sigma) * minibatch.noise
            played = sampled + tf.stop_gradient(network.to_game(sampled) - sampled)
            errors = played - minibatch.continuous
        if policy.branches:
            log_probs = policy._replace(mean=None).log_probs(None, minibatch.discrete)
        loss = cloning_loss(errors, log_probs, minibatch.loss_mask)
        return loss, [loss]


class WithCloning:
    """Follows each of a trainer's updates with epochs of cloning."""

    def __init__(self, context: TrainerContext, trainer: Trainer) -> None:
        self._context, self._trainer = context, trainer
        self._settings = settings = _cloning_settings(context.settings)
        self.network, self.stores = trainer.network, trainer.stores
        self.normalizes_first = trainer.normalizes_first
        batch_size = settings.batch_size or context.settings.hyperparameters.batch_size
        expert = demonstrations(context, settings.demo_path)
        self._optimizer = CloningOptimizer(context, self.network, expert, batch_size)
        self.parts: Sequence[Stateful] = [*trainer.parts, self._optimizer.adam]

    @property
    def update_interval(self) -> int:
        """The wrapped trainer's interval."""
        return self._trainer.update_interval

    def compile(self) -> None:
        """Compile the trainer's update."""
        self._trainer.compile()

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Update, then clone."""
        report, settings = self._trainer.update(trajectories, step), self._settings
        hyper = self._context.settings.hyperparameters
        start = first_step(trajectories, step)
        # As in ML-Agents, the rate anneals by the previous update's step, so it starts in full.
        remaining = max(1 - start / settings.steps, 0) if settings.steps else 1
        if not (rate := hyper.learning_rate * settings.strength * remaining):
            return report
        per_epoch = self._optimizer.batches_in(settings.samples_per_update)
        count = per_epoch * (settings.num_epoch or getattr(hyper, "num_epoch", DEFAULT_EPOCHS))
        if steps_per_update := getattr(hyper, "steps_per_update", None):
            # Such updates (SAC's) are small and many, so cloning takes no more steps than they do.
            count = min(count, math.ceil((step - start) / steps_per_update))
        elif self._context.settings.auto and not (
            settings.samples_per_update or settings.num_epoch
        ):
            count = min(count, math.ceil(AUTO_PASSES * (step - start) / hyper.batch_size))
        return replace(report, scalars={**report.scalars, **self._optimizer.learn(count, rate)})


class CloningOnlyTrainer:
    """A policy with no critic and nothing of its own to learn, for `WithCloning` to wrap."""

    parts: Sequence[Stateful] = ()
    stores: Sequence[Stateful] = ()
    normalizes_first = True

    def __init__(self, context: TrainerContext) -> None:
        self._context, settings = context, context.settings
        _cloning_settings(settings)
        squashed, hyper = settings.trainer.squashes_actions, settings.hyperparameters
        self.network = PolicyNetwork(
            context.spec, settings.network_settings, context.rng, squashed=squashed
        )
        # Beside `steps_per_update`, `buffer_size` is a replay buffer's capacity.
        replays = hasattr(hyper, "steps_per_update")
        self.update_interval = hyper.batch_size if replays else hyper.buffer_size

    def compile(self) -> None:
        """Do nothing, as there is no update to compile."""

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Report how the policy has been acting."""
        return report_scalars(self._context, self.network, trajectories, step, {})


def _cloning_settings(settings: BehaviorSettings) -> BehavioralCloningSettings:
    if settings.behavioral_cloning is None:
        raise SettingsError(f"{settings.trainer_type} needs a demo_path to learn from.")
    return settings.behavioral_cloning
