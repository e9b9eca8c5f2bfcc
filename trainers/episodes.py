"""A finished episode, and the mean rewards of a behavior's latest ones."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from trainers.confidence import RewardStats

WINDOW = 100  # the episodes in a recent mean reward
MIN_SHOWN = 10  # the mean of fewer is mostly luck, and is not shown in training


class Episode(NamedTuple):
    """One agent's finished episode."""

    behavior: str
    agent: tuple[int, int]  # player and id
    reward: float  # the agent's own rewards, summed
    group_reward: float
    decisions: int
    stage: int  # the curriculum's stage when the episode began
    interrupted: bool = False  # by a time limit
    group: int = 0  # unique across players; 0 is none
    # As a match: 1 won, 0.5 drawn or interrupted, 0 lost, by `last_reward` against the opponents'.
    # Of a group, only the last agent to leave has a result.
    result: float | None = None
    last_reward: float = 0.0  # own plus group
    version: int = 0  # of the policy that made its first decision
    success: float | None = None  # of the behavior's `success` statistic: see `SuccessReader`

    @property
    def total_reward(self) -> float:
        """Its own and its group's rewards, by which episodes are scored."""
        return self.reward + self.group_reward


class CurrentReward(NamedTuple):
    """The figures that the console shows and a verdict quotes."""

    total: RewardStats
    own: float
    group: float | None  # as each group's last agent saw it; None if no group earned any


class RecentRewards:
    """A behavior's latest `WINDOW` episodes. A mean needs at least one."""

    def __init__(self) -> None:
        self.count = 0  # of all that were added, including those that have left the window
        self.of_exported = False  # whether the exported model played them, after training
        self.successes = deque[float](maxlen=WINDOW)  # of the latest episodes that have one
        self.episodes = deque[Episode](maxlen=WINDOW)
        self._totals = deque[float](maxlen=WINDOW)

    def add(self, episode: Episode) -> None:
        """Count an episode."""
        self.count += 1
        self.episodes.append(episode)
        self._totals.append(episode.total_reward)
        if episode.success is not None:
            self.successes.append(episode.success)

    def clear(self) -> None:
        """Forget every episode."""
        self.count = 0
        for window in self.episodes, self._totals, self.successes:
            window.clear()

    @property
    def totals(self) -> list[float]:
        """Each episode's own plus group rewards."""
        return list(self._totals)

    @property
    def mean(self) -> float:
        """The mean of `totals`."""
        return fmean(self._totals)

    @property
    def current(self) -> CurrentReward:
        """The means of the episodes that still describe the policy."""
        total = current_stats(self.totals)
        episodes = list(self.episodes)[-int(total.episodes) :]
        groups = [each.group_reward for each in episodes if each.group and each.result is not None]
        own, group = fmean(each.reward for each in episodes), fmean(groups) if any(groups) else None
        return CurrentReward(total, own, group)


def current_stats(values: Sequence[float]) -> RewardStats:
    """Summarize those of a window's values that still describe the policy.

    With long episodes, the window spans much of the learning. So its older half is left out,
    again and again, as long as that differs clearly from the newer half.
    """
    while (half := len(values) // 2) >= MIN_SHOWN:
        older, newer = RewardStats.of(values[:half]), RewardStats.of(values[half:])
        if not (newer.exceeds(older) or older.exceeds(newer)):
            break
        values = values[half:]
    return RewardStats.of(values)
