"""The unit of experience that a collector hands to a trainer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from trainers.envs.base import BehaviorId, Statistic
from trainers.events import Episode
from trainers.specs import Array, BehaviorSpec, BoolArray, FloatArray, IntArray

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

    @property
    def steps(self) -> int:
        """The number of decisions, T."""
        return len(self.rewards)

    @property
    def total_rewards(self) -> FloatArray:
        """Own plus group rewards [T]."""
        return self.rewards + self.group_rewards

    def padded_steps(self, length: int) -> int:
        """Count the steps as a buffer does, which pads them to whole sequences of `length`."""
        return self.steps + -self.steps % length

    def split(self, length: int) -> Iterator["Trajectory"]:
        """Cut it into pieces of at most `length` steps, as a horizon would, without groupmates."""
        fields = self._asdict().items()
        by_step: dict[str, Any] = {n: each for n, each in fields if isinstance(each, np.ndarray)}
        for start in range(0, self.steps, length):
            stop = start + length
            ending = "horizon" if stop < self.steps else self.ending
            observations = [each[start : stop + 1] for each in self.observations]
            pieces: dict[str, Any] = {name: each[start:stop] for name, each in by_step.items()}
            yield Trajectory(self.origin, ending, observations, **pieces)


class NewBehavior(NamedTuple):
    """A behavior that has asked for its first decisions, and waits for a policy."""

    behavior: str
    spec: BehaviorSpec
    agents: int  # in that first message
    teams: tuple[int, ...]  # likewise
    grouped: bool = False  # whether any of those agents was in a group


class EpisodeKey(NamedTuple):
    """Names an episode while it is being played."""

    behavior: str
    agent: tuple[int, int]  # player and id
    episode: int
    team: int = 0


@dataclass
class CollectResult:
    """All that happened since the previous call of `collect`."""

    new_behaviors: list[NewBehavior] = field(default_factory=list)
    trajectories: list[Trajectory] = field(default_factory=list)
    statistics: list[Statistic] = field(default_factory=list)
    begun: dict[EpisodeKey, int] = field(default_factory=dict)  # to the agent's group
    finished: dict[EpisodeKey, Episode] = field(default_factory=dict)
    abandoned: list[EpisodeKey] = field(default_factory=list)  # these will never finish
    ratings: dict[str, float] = field(default_factory=dict)  # by behavior, under self-play
    decisions: Counter[BehaviorId] = field(default_factory=Counter)
    requests: Counter[BehaviorId] = field(default_factory=Counter)  # messages that asked for any

    def extend(self, later: "CollectResult") -> None:
        """Add a later result's contents to this one."""
        self.new_behaviors += later.new_behaviors
        self.trajectories += later.trajectories
        self.statistics += later.statistics
        self.begun |= later.begun
        self.finished |= later.finished
        self.abandoned += later.abandoned
        self.ratings |= later.ratings
        self.decisions.update(later.decisions)
        self.requests.update(later.requests)

    def __bool__(self) -> bool:
        return bool(self.new_behaviors or self.trajectories or self.finished or self.statistics)
