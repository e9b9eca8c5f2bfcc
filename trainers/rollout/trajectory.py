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

    @property
    def steps(self) -> int:
        """Give T, the number of decisions."""
        return len(self.rewards)
