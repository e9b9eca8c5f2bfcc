"""Behavioral cloning, beside any trainer or by itself."""

import math
from collections.abc import Sequence
from dataclasses import replace

from trainers.algorithms.experience import Experience
from trainers.algorithms.imitation.cloner import Cloner
from trainers.algorithms.imitation.demonstrations import demonstrations
from trainers.algorithms.report import Findings, report_update
from trainers.algorithms.trainer import Brief, Part, Trainer, first_step
from trainers.errors import SettingsError
from trainers.events import Updated
from trainers.networks.policy_network import PolicyNetwork
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import (
    BehavioralCloningSettings,
    BehaviorSettings,
    SACHyperparameters,
)

DEFAULT_EPOCHS = 3  # beside a trainer that has no `num_epoch`


class WithCloning:
    """Follows each of a trainer's updates with passes over the recordings."""

    def __init__(self, brief: Brief, trainer: Trainer) -> None:
        self._brief, self._trainer = brief, trainer
        self._settings = settings = _cloning_settings(brief.settings)
        self.network, self.stores = trainer.network, trainer.stores
        self.normalizes_first = trainer.normalizes_first
        batch_size = settings.batch_size or brief.settings.hyperparameters.batch_size
        expert = demonstrations(brief, settings.demo_path)
        self._cloner = Cloner(brief, self.network, expert, batch_size)
        self.parts: Sequence[Part] = [*trainer.parts, self._cloner.optimizer]

    @property
    def quota(self) -> int:
        """Give the trainer's."""
        return self._trainer.quota

    def compile(self) -> None:
        """Compile the trainer's update."""
        self._trainer.compile()

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Update, then clone."""
        report, settings = self._trainer.update(trajectories, step), self._settings
        hyper = self._brief.settings.hyperparameters
        start = first_step(trajectories, step)
        # As in ML-Agents, the rate is that of the previous update's step, so the first is whole.
        left = max(1 - start / settings.steps, 0) if settings.steps else 1
        if not (rate := hyper.learning_rate * settings.strength * left):
            return report
        per_pass = self._cloner.batches_in(settings.samples_per_update)
        count = per_pass * (settings.num_epoch or getattr(hyper, "num_epoch", DEFAULT_EPOCHS))
        if isinstance(hyper, SACHyperparameters):
            # Its updates are small and many, so cloning takes no more steps than they do.
            count = min(count, math.ceil((step - start) / hyper.steps_per_update))
        return replace(report, scalars={**report.scalars, **self._cloner.learn(count, rate)})


class Unrewarded:
    """A policy with no critic and nothing of its own to learn, for `WithCloning` to wrap."""

    parts: Sequence[Part] = ()
    stores: Sequence[Part] = ()
    normalizes_first = True

    def __init__(self, brief: Brief) -> None:
        self._brief, hyper = brief, brief.settings.hyperparameters
        _cloning_settings(brief.settings)
        is_sac = isinstance(hyper, SACHyperparameters)
        self.network = PolicyNetwork(
            brief.spec, brief.settings.network_settings, brief.rng, squashed=is_sac
        )
        self.quota = hyper.batch_size if is_sac else hyper.buffer_size

    def compile(self) -> None:
        """Do nothing, as there is no update to compile."""

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Report how the policy has been acting."""
        experience = Experience(trajectories, 1)
        return report_update(self._brief, self.network, experience, step, Findings({}))


def _cloning_settings(settings: BehaviorSettings) -> BehavioralCloningSettings:
    if settings.behavioral_cloning is None:
        raise SettingsError(f"{settings.trainer_type} needs a demo_path to learn from.")
    return settings.behavioral_cloning
