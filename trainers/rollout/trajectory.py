"""The unit of experience that a collector hands to a trainer."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from trainers.arrays import Array, BoolArray, FloatArray, IntArray
from trainers.envs.base import BehaviorId

# "terminal" has no future. "interrupted" had one that will not be played (a time limit, a reset,
# a lost player). "horizon" goes on in the next trajectory of the same episode.
Ending = Literal["terminal", "interrupted", "horizon"]


class Origin(NamedTuple):
    """The episode that a trajectory is a piece of."""

    behavior: BehaviorId
    episode: int  # unique within the behavior's name; means nothing else
    stage: int  # the curriculum's stage when the episode began


class Mates(NamedTuple):
    """The others of an agent's group and behavior, as they last were at each of its steps.

    They fill G places in no order. G is at least the most that were present at once.
    """

    observations: Sequence[Array]  # per sensor, [T + 1, G, *shape]
    continuous: FloatArray  # [T + 1, G, continuous], as sampled
    discrete: IntArray  # [T + 1, G, branches]
    present: BoolArray  # [T + 1, G]; in the last row, those who have a future
    rewards: FloatArray  # [T], their own rewards, summed


class Storing(NamedTuple):
    """What a trainer needs of its behavior's trajectories."""

    horizon: int
    mates: bool = False
    steps_left: int | None = None  # open trajectories are cut once this many have been played


class Trajectory(NamedTuple):
    """T consecutive decisions of one agent, within one episode."""

    origin: Origin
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
    mates: Mates | None = None  # if they were asked for

    @property
    def steps(self) -> int:
        """Give T, the number of decisions."""
        return len(self.rewards)
