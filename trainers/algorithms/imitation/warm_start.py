"""Taking over from a finished model, in phases that keep its skill from dipping.

Where its weights do not fit, that begins with policy distillation (Rusu et al., 2016).
"""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import Stateful, Trainer, TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.metrics import report_scalars
from trainers.algorithms.optimize import (
    SUPERVISED_CAPACITY,
    Objective,
    SupervisedOptimizer,
    masked_mean,
    stack_capacity,
    variables_in,
)
from trainers.errors import ModelError
from trainers.events import Updated
from trainers.networks.actions import gaussian_kl
from trainers.networks.layers import Tensor
from trainers.networks.normalizer import HUGE
from trainers.networks.policy_network import PolicyNetwork
from trainers.networks.transfer import transfer, with_raw_moments
from trainers.policies.teacher import PHASE, TEACHER, ImportedModel, Labels, Phase, Teacher
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array, BehaviorSpec

logger = logging.getLogger(__name__)

TAG = "Losses/Distillation Loss"
BATCH_SIZE, LEARNING_RATE = 128, 1e-3
MIN_DEVIATION = 0.05  # which leaves a model that never explores some noise to learn with
PROBES = 32

TOLERANCE = 1e-3  # in actions, probabilities and memory, for weights to count as the model's
ROUND_STEPS, ROUND_MINIBATCHES, ROUNDS_KEPT = 1024, 200, 16  # of distillation
# The network takes over within this many nats of the model, or within `FAR` once it gets no closer.
CLOSE_ENOUGH, FAR = 0.01, 0.2
NO_LOSS_YET = 1e300  # finite, as all saved arrays must be
WARM_UP_STEPS = 4096  # at least
PATIENCE, PROGRESS = 4, 0.9  # a phase ends after so many updates leave its loss above this share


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
            spread = np.sqrt(variance) * (variance < HUGE)  # a constant input's deviation is HUGE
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


class WithWarmStart:
    """Has a trainer's network become a given model, and then trains its critic alone for a while.

    The network takes the model's weights if it then agrees with it. If not, it is distilled while
    the model plays and is what gets exported.
    """

    def __init__(self, context: TrainerContext, trainer: Trainer, imported: ImportedModel) -> None:
        self._context, self._trainer, self._model = context, trainer, imported.content
        self.network = trainer.network
        spec = imported.spec or context.spec
        teacher = Teacher(imported.content, spec.actions)
        self._distiller = Distiller(context, self.network, teacher)
        self._has_critic = len(variables_in(self.network, "actor")) < len(self.network.trainable)
        self._rounds = deque[tuple[Sequence[Trajectory], Labels]](maxlen=ROUNDS_KEPT)
        self.parts: Sequence[Stateful] = [*trainer.parts, self._distiller.adam, self]
        self._phase, self._began, self._best, self._idle = Phase.DISTILLING, 0.0, NO_LOSS_YET, 0.0
        if imported.arrays is not None:  # or else a checkpoint is about to be loaded
            self._take_weights(imported.arrays, spec, teacher)

    @property
    def stores(self) -> Sequence[Stateful]:
        """The trainer's stores, and the imported model until the last phase, for a resume."""
        own = [_StoredModel(self._model)] if self._phase != Phase.DONE else []
        return [*self._trainer.stores, *own]

    @property
    def update_interval(self) -> int:
        """The steps in a round of distillation, and afterwards the trainer's interval."""
        return ROUND_STEPS if self._phase == Phase.DISTILLING else self._trainer.update_interval

    @property
    def normalizes_first(self) -> bool:
        """True while distilling, and afterwards as the trainer says."""
        return self._phase == Phase.DISTILLING or self._trainer.normalizes_first

    def compile(self) -> None:
        """Compile the trainer's update."""
        self._trainer.compile()

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Distil, warm the critic up, or let the trainer learn."""
        if self._phase == Phase.DISTILLING:
            return self._report(trajectories, step, {TAG: self._distil(trajectories, step)})
        own = [each for each in trajectories if Teacher.version not in each.versions]
        if not own:
            return self._report(trajectories, step, {})
        if self._phase == Phase.DONE:
            return self._trainer.update(own, step)
        actor = variables_in(self.network, "actor")
        before = {name: variable.numpy() for name, variable in actor.items()}
        report = self._trainer.update(own, step)
        for name, variable in actor.items():
            variable.assign(before[name])
        error = report.scalars.get("Losses/Value Loss")
        if len(report.values):
            error = np.square(report.returns - report.values).mean()
        if error is None:  # a replay buffer is still filling
            self._began = step
            return report
        stalled = self._has_stalled(error) and step - self._began >= WARM_UP_STEPS
        if stalled or step - self._began >= self._context.settings.planned_steps / 4:
            logger.info("%s: the critic's warm-up is over.", self._context.behavior)
            self._begin(Phase.DONE, step)
        return report

    def state_dict(self) -> dict[str, Array]:
        """Return the phase, its first step, its best loss and the updates since that loss."""
        return {PHASE: np.array([self._phase, self._began, self._best, self._idle], float)}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        phase, self._began, self._best, self._idle = arrays[PHASE].tolist()
        self._phase = Phase(phase)

    def _begin(self, phase: Phase, step: int) -> None:
        self._phase, self._began, self._best, self._idle = phase, step, NO_LOSS_YET, 0
        self._rounds.clear()

    def _take_weights(
        self, arrays: Mapping[str, Array], spec: BehaviorSpec, teacher: Teacher
    ) -> None:
        network, distiller, behavior = self.network, self._distiller, self._context.behavior
        if grown := not spec.matches(network.spec):  # the weights are tried in their old shape
            settings = network.settings.model_copy(update={"critic_only": ()})
            network = PolicyNetwork(spec, settings, self._context.rng, squashed=network.squashed)
            distiller = Distiller(self._context, network, teacher)
        own, arrays = network.state_dict(), with_raw_moments(arrays, network.spec)
        fitting = {n: a for n, a in arrays.items() if n in own and own[n].shape == a.shape}
        network.load_state_dict(own | fitting)
        if distiller.disagreement() <= TOLERANCE:
            if grown:
                new = self.network.state_dict(), self.network.spec
                self.network.load_state_dict(transfer(network.state_dict(), spec, *new).arrays)
                logger.info("%s has grown since the model, which had %s.", behavior, spec)
            logger.info("%s has the model's weights. Its critic learns first.", behavior)
            self._begin(Phase.WARMING_UP if self._has_critic else Phase.DONE, 0)
        elif grown:
            raise ModelError(
                f"{behavior!r} has more observations or actions than its model, which has another "
                "kind of network and so has to play while it is copied. Train on the game that it "
                "was made for first, and then --resume with this one."
            )
        else:
            logger.info("%s has another network, so it learns from the model first.", behavior)

    def _distil(self, trajectories: Sequence[Trajectory], step: int) -> float:
        """Learn from the latest rounds. Return the loss on the new round before learning it."""
        length, behavior = self.network.settings.sequence_length, self._context.behavior
        new = RolloutBatch(trajectories, length)
        self._rounds.append((trajectories, self._distiller.label(new)))
        loss = self._distiller.divergence(new, self._rounds[-1][1])
        rounds, labels = zip(*self._rounds, strict=True)
        kept = RolloutBatch([each for played in rounds for each in played], length)
        joined = Labels(*map(np.concatenate, zip(*labels, strict=True)))
        self._distiller.learn(kept, joined, ROUND_MINIBATCHES)
        ends = self._has_stalled(loss) or step >= self._context.settings.planned_steps / 2
        if loss < (FAR if ends else CLOSE_ENOUGH):
            message = "%s takes over, %.3f nats from the model's actions. Its critic learns first."
            logger.info(message, behavior, loss)
            self._begin(Phase.WARMING_UP if self._has_critic else Phase.DONE, step)
        elif self._idle == 4 * PATIENCE:
            logger.warning(
                "%s stays %.2f nats from the model's actions, so the model goes on playing and is "
                "what gets exported. Try a larger network, or train afresh.",
                *(behavior, loss),
            )
        return loss

    def _has_stalled(self, loss: float) -> bool:
        self._idle = 0 if loss < PROGRESS * self._best else self._idle + 1
        self._best = self._best if self._idle else loss
        return self._idle >= PATIENCE

    def _report(
        self, trajectories: Sequence[Trajectory], step: int, scalars: Mapping[str, float]
    ) -> Updated:
        return report_scalars(self._context, self.network, trajectories, step, scalars)


class _StoredModel:
    def __init__(self, content: bytes) -> None:
        self._content = content

    def state_dict(self) -> dict[str, Array]:
        return {TEACHER: np.frombuffer(self._content, np.uint8)}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Do nothing: the trainer was built with these very bytes."""
