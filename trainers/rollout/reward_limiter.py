"""Scaling down a rare, vast reward before any trainer sees it."""

from collections.abc import Mapping, Sequence

import numpy as np

from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

STRETCH = 100  # steps, about as far as a usual discount reaches
HISTORY = 1024  # stretches that paid anything
COMMON_SHARE, COMMON_COUNT = 0.1, 16  # of those: a size that so many reach is part of the game
ALWAYS_FINE = 100.0  # a stretch's size, however small the usual one
OUTLIER_FACTOR, KEPT_FACTOR = 300, 3  # times the usual size


class RewardLimiter:
    """Finds stretches of play whose rewards dwarf the game's usual ones, and scales them down.

    A stretch is up to `STRETCH` steps of a trajectory, and its size is the sum of its absolute
    rewards. So a goal of 5 is compared with a hundred step costs of 0.001, and not with one. An
    outlier keeps its sign and stays among the largest sizes, so the agent still seeks or avoids it.
    """

    NAME = "reward_limiter/sizes"

    def __init__(self) -> None:
        self._sizes = np.zeros(HISTORY)  # the latest, after zeros until there are enough

    def __call__(self, trajectories: Sequence[Trajectory]) -> tuple[list[Trajectory], str | None]:
        """Return the trajectories to learn from, and a description of the worst outlier, if any."""
        sizes = [_stretch_sizes(each) for each in trajectories]
        known = np.concatenate([self._sizes, *sizes])
        known = known[known > 0]
        self._sizes = np.concatenate([np.zeros(HISTORY), known])[-HISTORY:]
        if not len(known):
            return list(trajectories), None
        usual = _usual_size(known)
        limit = max(OUTLIER_FACTOR * usual, ALWAYS_FINE)
        kept = max(KEPT_FACTOR * usual, known[known <= limit].max())
        limited, odd = list(trajectories), []
        for index, own in enumerate(sizes):
            if own.max() > limit:
                factors = np.where(own > limit, kept / own.clip(min=limit), 1).repeat(STRETCH)
                limited[index] = _scaled(limited[index], factors[: limited[index].steps])
                odd.append(trajectories[index].total_rewards)
                if mates := trajectories[index].groupmates:
                    odd.append(mates.rewards)
        if not odd:
            return limited, None
        worst = max(np.concatenate(odd), key=abs)
        return limited, (
            f"A reward of {worst:.4g} is far beyond the game's others, so it is learned from as if "
            f"it were about {np.copysign(kept, worst):.2g}. Check where the game gives it."
        )

    def state_dict(self) -> dict[str, Array]:
        """Return the latest stretches' sizes."""
        return {self.NAME: self._sizes}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        self._sizes = arrays[self.NAME]


def _usual_size(sizes: Array) -> float:
    """Return the largest size that is common, or the median of only a few."""
    above = min(max(int(COMMON_SHARE * len(sizes)), COMMON_COUNT), len(sizes) // 2)
    return float(np.sort(sizes)[-1 - above])


def _stretch_sizes(trajectory: Trajectory) -> Array:
    """Sum the absolute rewards of each stretch, with those of the groupmates, which POCA adds.

    A stretch that `time_horizon` cut short is filled up with its median step.
    """
    theirs = np.abs(trajectory.groupmates.rewards) if trajectory.groupmates else 0
    steps = np.abs(trajectory.total_rewards, dtype=float) + theirs
    sizes: Array = np.add.reduceat(steps, np.arange(0, len(steps), STRETCH))
    if trajectory.ending == "horizon":
        sizes[-1] += -len(steps) % STRETCH * np.sort(steps)[(len(steps) - 1) // 2]
    return sizes


def _scaled(trajectory: Trajectory, factors: Array) -> Trajectory:
    factors, mates = factors.astype(np.float32), trajectory.groupmates
    return trajectory._replace(
        rewards=trajectory.rewards * factors,
        group_rewards=trajectory.group_rewards * factors,
        groupmates=mates._replace(rewards=mates.rewards * factors) if mates else None,
    )
