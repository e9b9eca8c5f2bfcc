"""Taking over from a finished model, in phases that keep its skill from dipping."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from trainers.algorithms.base import Stateful, Trainer, TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.imitation.distillation import TAG, Distiller
from trainers.algorithms.metrics import report_scalars
from trainers.algorithms.optimize import variables_in
from trainers.events import Updated
from trainers.policies.teacher import PHASE, TEACHER, ImportedModel, Labels, Phase, Teacher
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3  # in actions, probabilities and memory, for weights to count as the model's
ROUND_STEPS, ROUND_MINIBATCHES, ROUNDS_KEPT = 1024, 200, 16  # of distillation
CLOSE_ENOUGH, FAR = 0.01, 0.2  # nats
NO_LOSS_YET = 1e300  # finite, as all saved arrays must be
WARM_UP_STEPS = 4096  # at least
PATIENCE, PROGRESS = 4, 0.9  # a phase ends after so many updates leave its loss above this share


class WithWarmStart:
    """Has a trainer's network become a given model, and then trains its critic alone for a while.

    The network takes the model's weights if it then agrees with it. If not, it is distilled while
    the model plays.
    """

    def __init__(self, context: TrainerContext, trainer: Trainer, imported: ImportedModel) -> None:
        self._context, self._trainer, self._model = context, trainer, imported.content
        self.network = trainer.network
        teacher = Teacher(imported.content, context.spec.actions)
        self._distiller = Distiller(context, self.network, teacher)
        self._has_critic = len(variables_in(self.network, "actor")) < len(self.network.trainable)
        self._rounds = deque[tuple[Sequence[Trajectory], Labels]](maxlen=ROUNDS_KEPT)
        self.parts: Sequence[Stateful] = [*trainer.parts, self._distiller.adam, self]
        self._phase, self._began, self._best, self._idle = Phase.DISTILLING, 0.0, NO_LOSS_YET, 0.0
        if imported.arrays is not None:  # or else a checkpoint is about to be loaded
            self._take_weights(imported.arrays)

    @property
    def stores(self) -> Sequence[Stateful]:
        """The trainer's, and the model while a resume would need it."""
        own = [_StoredModel(self._model)] if self._phase != Phase.DONE else []
        return [*self._trainer.stores, *own]

    @property
    def update_interval(self) -> int:
        """A round of distillation, or else the trainer's."""
        return ROUND_STEPS if self._phase == Phase.DISTILLING else self._trainer.update_interval

    @property
    def normalizes_first(self) -> bool:
        """The trainer's, once it is the one that learns."""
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
        if stalled or step - self._began >= self._context.settings.max_steps / 4:
            logger.info("%s: the critic's warm-up is over.", self._context.behavior)
            self._begin(Phase.DONE, step)
        return report

    def state_dict(self) -> dict[str, Array]:
        """Return the phase, and how it is going."""
        return {PHASE: np.array([self._phase, self._began, self._best, self._idle], float)}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        phase, self._began, self._best, self._idle = arrays[PHASE].tolist()
        self._phase = Phase(phase)

    def _begin(self, phase: Phase, step: int) -> None:
        self._phase, self._began, self._best, self._idle = phase, step, NO_LOSS_YET, 0
        self._rounds.clear()

    def _take_weights(self, arrays: Mapping[str, Array]) -> None:
        own, behavior = self.network.state_dict(), self._context.behavior
        fitting = {n: a for n, a in arrays.items() if n in own and own[n].shape == a.shape}
        self.network.load_state_dict(own | fitting)
        if self._distiller.disagreement() <= TOLERANCE:
            logger.info("%s has the model's weights. Its critic learns first.", behavior)
            self._begin(Phase.WARMING_UP if self._has_critic else Phase.DONE, 0)
        else:
            logger.info("%s has another network, so it learns from the model first.", behavior)

    def _distil(self, trajectories: Sequence[Trajectory], step: int) -> float:
        """Learn from the latest rounds. Return the loss on the new one, from before that."""
        length, behavior = self.network.settings.sequence_length, self._context.behavior
        new = RolloutBatch(trajectories, length)
        self._rounds.append((trajectories, self._distiller.label(new)))
        loss = self._distiller.divergence(new, self._rounds[-1][1])
        rounds, labels = zip(*self._rounds, strict=True)
        kept = RolloutBatch([each for played in rounds for each in played], length)
        joined = Labels(*map(np.concatenate, zip(*labels, strict=True)))
        self._distiller.learn(kept, joined, ROUND_MINIBATCHES)
        stalled = self._has_stalled(loss) and (loss < FAR or self._idle >= 4 * PATIENCE)
        if loss < CLOSE_ENOUGH or stalled or step >= self._context.settings.max_steps / 2:
            level = logging.INFO if loss < FAR else logging.WARNING
            message = "%s takes over from the model, %.3f nats from its actions. %s"
            doubt = "It may play worse." if loss >= FAR else "Its critic learns first."
            logger.log(level, message, behavior, loss, doubt)
            self._begin(Phase.WARMING_UP if self._has_critic else Phase.DONE, step)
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
