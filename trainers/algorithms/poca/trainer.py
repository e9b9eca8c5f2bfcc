"""MA-POCA: PPO with a critic that sees the whole group (Cohen et al., 2022)."""

from collections.abc import Sequence

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.poca.critic import GroupActorCritic
from trainers.algorithms.ppo import build_ppo
from trainers.events import Updated
from trainers.rollout.trajectory import GroupmateSteps, Trajectory
from trainers.settings.auto import PPO_ONLY
from trainers.settings.behavior import PPOHyperparameters
from trainers.specs import Array

# XLA takes about 5 s to compile this critic, and then saves about 2.5 ms of each gradient step.
STEPS_WORTH_COMPILING = 2000


class POCATrainer:
    """Hands PPO each trajectory as the group's: everyone's observations, and everyone's rewards."""

    def __init__(self, context: TrainerContext) -> None:
        settings, own = context.settings, context.settings.hyperparameters
        self.network = GroupActorCritic(
            context.spec, settings.network_settings, context.rng, list(settings.signals)
        )
        ppo = PPOHyperparameters.model_validate(dict(own) | (PPO_ONLY if own.auto else {}))
        settings = settings.model_copy(update={"hyperparameters": ppo})
        gradient_steps = settings.max_steps * ppo.num_epoch / ppo.batch_size
        use_xla = context.use_xla and (own.auto or gradient_steps > STEPS_WORTH_COMPILING)
        self._ppo = build_ppo(context._replace(settings=settings, use_xla=use_xla), self.network)
        self.parts, self.stores = self._ppo.parts, self._ppo.stores
        self.normalizes_first = self._ppo.normalizes_first
        self._max_groupmates = 1  # it only grows, since each new number compiles the update again

    @property
    def update_interval(self) -> int:
        """PPO's."""
        return self._ppo.update_interval

    def compile(self) -> None:
        """Do nothing: the update's shapes depend on the groups, which are not known yet."""

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Learn from a buffer."""
        groups = [(each, each.groupmates) for each in trajectories if each.groupmates]
        sizes = (groupmates.present.shape[1] for _, groupmates in groups)
        self._max_groupmates = max(self._max_groupmates, *sizes)
        return self._ppo.update([as_group(*group, self._max_groupmates) for group in groups], step)


def as_group(trajectory: Trajectory, groupmates: GroupmateSteps, size: int) -> Trajectory:
    """Append the inputs of `GroupActorCritic`, padded to `size` groupmates, and add their rewards.

    An agent that leaves while its group plays on bootstraps from those who remain. This is
    posthumous credit assignment: it gets credit for a reward that comes after it has gone.
    """

    def padded(values: Array) -> Array:
        if values.shape[1] == size:
            return values
        wide = np.zeros((len(values), size, *values.shape[2:]), values.dtype)
        wide[:, : values.shape[1]] = values
        return wide

    present = np.ones((trajectory.steps + 1, 1 + size), np.float32)
    present[:, 1:] = padded(groupmates.present)
    outlived = trajectory.ending == "terminal" and groupmates.present[-1].any()
    present[-1, 0] = not outlived
    theirs = map(padded, (*groupmates.observations, groupmates.continuous, groupmates.discrete))
    return trajectory._replace(
        ending="interrupted" if outlived else trajectory.ending,
        observations=[*trajectory.observations, *theirs, present],
        rewards=trajectory.rewards + groupmates.rewards,
    )
