"""What a collector brings back from the game, as plain data."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from trainers.envs.base import BehaviorId, Statistic
from trainers.events import Episode
from trainers.rollout.trajectory import Trajectory
from trainers.specs import BehaviorSpec


class Arrival(NamedTuple):
    """A behavior that has asked for its first decisions, and waits for a policy."""

    behavior: str
    spec: BehaviorSpec
    agents: int  # in that first message
    teams: tuple[int, ...]  # likewise


class EpisodeKey(NamedTuple):
    """Names an episode while it is being played."""

    behavior: str
    agent: tuple[int, int]  # player and id
    episode: int
    team: int = 0


@dataclass
class Harvest:
    """All that happened since the previous harvest."""

    arrivals: list[Arrival] = field(default_factory=list)
    trajectories: list[Trajectory] = field(default_factory=list)
    statistics: list[Statistic] = field(default_factory=list)
    begun: dict[EpisodeKey, int] = field(default_factory=dict)  # to the agent's group
    finished: dict[EpisodeKey, Episode] = field(default_factory=dict)
    abandoned: list[EpisodeKey] = field(default_factory=list)  # these will never finish
    ratings: dict[str, float] = field(default_factory=dict)  # by behavior, under self-play
    decisions: Counter[BehaviorId] = field(default_factory=Counter)
    requests: Counter[BehaviorId] = field(default_factory=Counter)  # messages that asked for any

    def extend(self, later: "Harvest") -> None:
        """Add another harvest's contents to this one."""
        self.arrivals += later.arrivals
        self.trajectories += later.trajectories
        self.statistics += later.statistics
        self.begun |= later.begun
        self.finished |= later.finished
        self.abandoned += later.abandoned
        self.ratings |= later.ratings
        self.decisions.update(later.decisions)
        self.requests.update(later.requests)

    def __bool__(self) -> bool:
        return bool(self.arrivals or self.trajectories or self.finished or self.statistics)
