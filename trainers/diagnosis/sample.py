"""What the checks need to know of a behavior's first trajectories."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import correlation, fmean
from typing import NamedTuple

import numpy as np

from trainers.diagnosis.action_effect import ActionOutcomes, action_outcomes, with_features
from trainers.episodes import Episode
from trainers.rollout.actor import ENDLESS
from trainers.rollout.results import EpisodeKey
from trainers.rollout.reward_limiter import RewardLimiter
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array, BehaviorSpec

ENOUGH_STEPS, ENOUGH_EPISODES = 5000, 20
MIN_ENDINGS = 5  # of one kind, to draw a conclusion from


class EpisodeRewards(NamedTuple):
    """One whole episode."""

    rewards: Array  # [T], own and group
    terminal: bool

    def is_like(self, other: "EpisodeRewards") -> bool:
        """Return whether two long episodes paid the same, as two time-outs do.

        In Unity the first and last decision may be shorter, and so pay less of a step reward.
        """
        ours, theirs = self.rewards, other.rewards
        length = min(len(ours), len(theirs))
        return (
            length >= 10
            and abs(len(ours) - len(theirs)) <= 2
            and np.allclose(ours[1 : length - 1], theirs[1 : length - 1], atol=0)
            and np.allclose(ours[[0, -1]], theirs[[0, -1]], atol=abs(ours[1]))
        )


@dataclass
class _OpenEpisode:
    steps: int = 0
    rewards: list[Array] = field(default_factory=list)


class PlaySample:
    """Each input's range, each episode's rewards, and the first steps in more detail."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self.spec = spec
        self.steps = self.longest_episode = 0
        self.detailed_steps = ENOUGH_STEPS  # how many `transitions` to keep
        self.episodes: list[EpisodeRewards] = []
        self.lows = [np.full(sensor.shape, np.inf, np.float32) for sensor in spec.observations]
        self.highs = [-low for low in self.lows]
        self._open: dict[int, _OpenEpisode] = {}
        self._first_steps: list[Trajectory] = []
        self._unobserved: list[Trajectory] = []  # every piece, for its rewards
        self._reward_range, self._terminated = (np.inf, -np.inf), False
        self._all_alike = True
        self._sides: list[tuple[float, float]] = []  # one team's last reward, and the others'

    def add(self, trajectory: Trajectory) -> None:
        """Take a trajectory into account."""
        episode = self._open.setdefault(trajectory.origin.episode, _OpenEpisode())
        if self.steps < self.detailed_steps:
            self._first_steps.append(with_features(trajectory))
        self._unobserved.append(trajectory._replace(observations=[], groupmates=None))
        for low, high, values in zip(self.lows, self.highs, trajectory.observations, strict=True):
            np.minimum(low, values.min(0), out=low)
            np.maximum(high, values.max(0), out=high)
        rewards, (least, most) = trajectory.total_rewards, self._reward_range
        self._reward_range = rewards.min(initial=least), rewards.max(initial=most)
        episode.rewards.append(rewards)
        episode.steps += trajectory.steps
        self.steps += trajectory.steps
        self.longest_episode = max(self.longest_episode, episode.steps)
        if trajectory.ending != "horizon":
            del self._open[trajectory.origin.episode]
            terminal = trajectory.ending == "terminal"
            self.episodes.append(EpisodeRewards(np.concatenate(episode.rewards), terminal))
            self._terminated |= terminal
            self._all_alike = self._all_alike and self.episodes[-1].is_like(self.episodes[0])

    def add_endings(self, behavior: str, ended: Mapping[EpisodeKey, Episode]) -> None:
        """Note what each team got, if several ended episodes at once. They are of any behavior."""
        by_team = defaultdict[int, list[float]](list)
        for key, episode in ended.items():
            by_team[key.team].append(episode.last_reward)
        own = min((key.team for key in ended if key.behavior == behavior), default=None)
        if own is not None and len(by_team) > 1:
            ours = fmean(by_team.pop(own))
            self._sides.append((ours, fmean(map(fmean, by_team.values()))))

    @property
    def has_opposed_teams(self) -> bool:
        """Whether what one team gains at the end of an episode, the others lose."""
        if len(self._sides) < 2 * MIN_ENDINGS or not np.ptp(self._sides, axis=0).all():
            return False
        return correlation(*zip(*self._sides, strict=True)) < -0.8

    @property
    def episodes_are_alike(self) -> bool:
        """Whether every episode has run as long as the others, and been paid as they were."""
        if not (self._all_alike and self._has_endings(MIN_ENDINGS)):
            return False
        return self.longest_episode <= len(self.episodes[0].rewards) + 2

    @property
    def rewards(self) -> Array:
        """Every step's reward."""
        unfinished = (piece for each in self._open.values() for piece in each.rewards)
        return np.concatenate([*(each.rewards for each in self.episodes), *unfinished])

    @property
    def transitions(self) -> ActionOutcomes:
        """The first steps, with the rewards that a trainer would get."""
        limited, _ = RewardLimiter()(self._first_steps)
        return action_outcomes(limited, self.spec.actions)

    @property
    def reward_outlier(self) -> str | None:
        """A description of the reward that dwarfs all others, if there is one."""
        return RewardLimiter()(self._unobserved)[1]

    @property
    def has_signal(self) -> bool:
        """Whether rewards differ, or a constant one can be cut short by a terminal state."""
        least, most = self._reward_range
        varies = least < most or (most != 0 and self._terminated)
        return bool(varies) and not self.episodes_are_alike

    @property
    def constant_sensors(self) -> list[int]:
        """The sensors none of whose inputs has changed."""
        ranges = enumerate(zip(self.lows, self.highs, strict=True))
        return [index for index, (low, high) in ranges if low.size and np.array_equal(low, high)]

    @property
    def covers_episodes(self) -> bool:
        """Whether the sample holds enough whole episodes, or one that seems endless."""
        return self._has_endings(ENOUGH_EPISODES) or self.longest_episode > ENDLESS

    def is_complete(self, patience: int) -> bool:
        """Return whether to stop sampling. Anything not yet seen gets `patience` steps to show."""
        if self.steps < ENOUGH_STEPS or not self.covers_episodes:
            return False
        return self.steps >= patience or bool(
            self.episodes and self.has_signal and not self.constant_sensors
        )

    def _has_endings(self, count: int) -> bool:
        """Return whether `count` episodes have ended, and at least as many as are still open.

        With many agents, the first to end are only the shortest, and so look alike.
        """
        return len(self.episodes) >= max(count, len(self._open))
