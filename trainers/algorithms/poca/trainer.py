"""MA-POCA: PPO with a critic that sees the whole group (Cohen et al., 2022)."""

from collections.abc import Sequence

import numpy as np

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.poca.critic import GroupActorCritic
from trainers.algorithms.ppo.trainer import PPOTrainer
from trainers.events import Updated
from trainers.rollout.trajectory import GroupmateSteps, Trajectory
from trainers.settings.behavior import PPOHyperparameters
from trainers.specs import Array

# XLA takes about 5 s to compile this critic, and then saves about 2.5 ms of each gradient step.
STEPS_WORTH_COMPILING = 2000


class POCATrainer:
    """Hands PPO each trajectory as the group's: everyone's observations, and everyone's rewards."""

    normalizes_first = False

    def __init__(self, context: TrainerContext) -> None:
        settings = context.settings
        self.network = GroupActorCritic(
            context.spec, settings.network_settings, context.rng, list(settings.signals)
        )
        ppo = PPOHyperparameters(**dict(settings.hyperparameters))
        settings = settings.model_copy(update={"hyperparameters": ppo})
        long = settings.max_steps * ppo.num_epoch / ppo.batch_size > STEPS_WORTH_COMPILING
        context = context._replace(settings=settings, use_xla=context.use_xla and long)
        self._ppo = PPOTrainer(context, self.network)
        self.parts, self.stores, self.update_interval = (
            self._ppo.parts,
            self._ppo.stores,
            self._ppo.update_interval,
        )
        self._places = 1  # it only grows, since each new number compiles the update again

    def compile(self) -> None:
        """Do nothing: the update's shapes depend on the groups, which are not known yet."""

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Learn from a buffer."""
        groups = [(each, each.mates) for each in trajectories if each.mates]
        self._places = max(self._places, *(mates.present.shape[1] for _, mates in groups))
        return self._ppo.update([as_group(*group, self._places) for group in groups], step)


def as_group(trajectory: Trajectory, mates: GroupmateSteps, places: int) -> Trajectory:
    """Append the inputs of `GroupActorCritic` to the observations, and add the mates' rewards.

    An agent that leaves while its group plays on has a future: that of those who remain. This
    is how it gets credit for a reward that comes after it has gone.
    """

    def padded(values: Array) -> Array:
        if values.shape[1] == places:
            return values
        wide = np.zeros((len(values), places, *values.shape[2:]), values.dtype)
        wide[:, : values.shape[1]] = values
        return wide

    present = np.ones((trajectory.steps + 1, 1 + places), np.float32)
    present[:, 1:] = padded(mates.present)
    outlived = trajectory.ending == "terminal" and mates.present[-1].any()
    present[-1, 0] = not outlived
    theirs = map(padded, (*mates.observations, mates.continuous, mates.discrete))
    return trajectory._replace(
        ending="interrupted" if outlived else trajectory.ending,
        observations=[*trajectory.observations, *theirs, present],
        rewards=trajectory.rewards + mates.rewards,
    )
