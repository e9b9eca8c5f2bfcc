"""Behavioral cloning (BC), beside any trainer or by itself."""

import math
from collections.abc import Sequence
from dataclasses import replace

from trainers.algorithms.base import Stateful, Trainer, TrainerContext, first_step
from trainers.algorithms.imitation.cloner import CloningOptimizer
from trainers.algorithms.imitation.demonstrations import demonstrations
from trainers.algorithms.metrics import report_scalars
from trainers.errors import SettingsError
from trainers.events import Updated
from trainers.networks.policy_network import PolicyNetwork
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import BehavioralCloningSettings, BehaviorSettings

AUTO_PASSES = 20  # about as often as PPO under `auto` learns from a step
DEFAULT_EPOCHS = 3  # beside a trainer that has no `num_epoch`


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
        """The wrapped trainer's."""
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
