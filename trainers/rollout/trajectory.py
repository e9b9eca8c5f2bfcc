"""The unit of experience that a collector hands to a trainer."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from trainers.envs.base import BehaviorId
from trainers.specs import Array, BoolArray, FloatArray, IntArray

# "terminal" has no future. "interrupted" had one that will not be played (a time limit, a reset,
# a lost player). "horizon" goes on in the next trajectory of the same episode.
Ending = Literal["terminal", "interrupted", "horizon"]


class EpisodeInfo(NamedTuple):
    """The episode that a trajectory is a piece of."""

    behavior: BehaviorId
    episode: int  # unique within the behavior's name; means nothing else
    stage: int  # the curriculum's stage when the episode began


class GroupmateSteps(NamedTuple):
    """An agent's groupmates of the same behavior, as they last were at each of its steps.

    They are in no order, and padded to G, which is at least the most that were present at once.
    """

    observations: Sequence[Array]  # per sensor, [T + 1, G, *shape]
    continuous: FloatArray  # [T + 1, G, continuous], as sampled
    discrete: IntArray  # [T + 1, G, branches]
    present: BoolArray  # [T + 1, G]; in the last row, those who have a future
    rewards: FloatArray  # [T], their own rewards, summed


class TrajectorySpec(NamedTuple):
    """What a trainer needs of its behavior's trajectories."""

    horizon: int
    groupmates: bool = False  # whether to store the groupmates' steps
    steps_left: int | None = None  # open trajectories are cut once this many have been played
    buffer_size: int | None = None  # of an on-policy trainer; workers play no further ahead


class Trajectory(NamedTuple):
    """T consecutive decisions of one agent, within one episode."""

    origin: EpisodeInfo
    ending: Ending
    observations: Sequence[Array]  # per sensor, [T + 1, *shape], raw; the last follows action T
    masks: BoolArray  # [T, sum of branch sizes]
    memory: FloatArray  # [T, M], the actor's memory before each decision
    continuous: FloatArray  # [T, continuous], as sampled, before clipping
    discrete: IntArray  # [T, branches]
    log_probs: FloatArray  # [T, continuous + branches]
    versions: IntArray  # [T], the snapshot that made each decision
    rewards: FloatArray  # [T], earned by each action
    group_rewards: FloatArray  # [T]
    groupmates: GroupmateSteps | None = None  # if they were asked for
    last_mask: BoolArray | None = None  # of the last observation; None repeats the last of `masks`

    @property
    def steps(self) -> int:
        """The number of decisions, T."""
        return len(self.rewards)

    @property
    def total_rewards(self) -> FloatArray:
        """Own plus group rewards [T]."""
        return self.rewards + self.group_rewards

    @property
    def next_masks(self) -> BoolArray:
        """The masks of the observations that followed each action [T, sum of branch sizes].

        An episode's final observation has no mask of its own. As in Unity, the one before stays.
        """
        last = self.masks[-1] if self.last_mask is None else self.last_mask
        return np.vstack([self.masks[1:], last])

    def padded_steps(self, length: int) -> int:
        """Count the steps as a buffer does, which pads them to whole sequences of `length`."""
        return self.steps + -self.steps % length

    def split(self, length: int) -> Iterator["Trajectory"]:
        """Cut it into pieces of at most `length` steps, as a horizon would, without groupmates."""
        fields = self._asdict().items()
        by_step: dict[str, Any] = {n: each for n, each in fields if isinstance(each, np.ndarray)}
        by_step["last_mask"] = self.next_masks
        for start in range(0, self.steps, length):
            stop = start + length
            ending = "horizon" if stop < self.steps else self.ending
            observations = [each[start : stop + 1] for each in self.observations]
            pieces: dict[str, Any] = {name: each[start:stop] for name, each in by_step.items()}
            pieces["last_mask"] = pieces["last_mask"][-1]
            yield Trajectory(self.origin, ending, observations, **pieces)
