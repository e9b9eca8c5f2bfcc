"""What a collector reports from each call."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from trainers.envs.base import BehaviorId, Statistic
from trainers.events import Episode
from trainers.rollout.trajectory import Trajectory
from trainers.specs import BehaviorSpec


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
    counted: dict[EpisodeKey, Episode] = field(default_factory=dict)  # see `EpisodeOrder`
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
        self.counted |= later.counted
        self.abandoned += later.abandoned
        self.ratings |= later.ratings
        self.decisions.update(later.decisions)
        self.requests.update(later.requests)

    def __bool__(self) -> bool:
        return bool(self.new_behaviors or self.trajectories or self.finished or self.statistics)
