"""Scoring policies without favoring short episodes."""

import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Iterable
from statistics import fmean, stdev
from typing import NamedTuple

from trainers.evaluation.watchdog import UnscorableError, Watchdog
from trainers.rollout.trajectory import CollectResult, EpisodeKey
from trainers.runs.confidence import student_quantile

logger = logging.getLogger(__name__)

IDLE_EPISODES = 20  # per agent, passed over with nothing being counted, before quotas are raised


class Score(NamedTuple):
    """A behavior's own plus group rewards. `low` and `high` bound the mean with 95% confidence."""

    episodes: int
    mean: float
    std: float
    low: float
    high: float


def summarize(rewards: Collection[float]) -> Score:
    """Score some episodes. A figure that too few of them leave unknown is NaN."""
    count = len(rewards)
    mean = fmean(rewards) if count else math.nan
    if count < 2:
        return Score(count, mean, math.nan, math.nan, math.nan)
    deviation = stdev(rewards)
    margin = student_quantile(0.975, count - 1) * deviation / math.sqrt(count)
    return Score(count, mean, deviation, mean - margin, mean + margin)


class EpisodeSampler:
    """Picks one behavior's episodes as they begin, and then waits for each to end.

    Counting them as they end would favor the short ones. Each agent has an equal quota, too.
    """

    def __init__(self, episodes: int) -> None:
        self.rewards: list[float] = []
        self._wanted = episodes
        self._open: set[EpisodeKey] = set()
        self._picked: Counter[tuple[int, int]] = Counter()
        self._passed_over = self._extra = 0

    @property
    def complete(self) -> bool:
        """Tell whether all the episodes are in."""
        return len(self.rewards) >= self._wanted

    @property
    def playing(self) -> Collection[EpisodeKey]:
        """Return the episodes under way that will count."""
        return self._open

    def begin(self, keys: Collection[EpisodeKey]) -> None:
        """Decide which of these new episodes will count."""
        self._picked.update({key.agent: 0 for key in keys})
        for key in keys:
            update_interval = math.ceil(self._wanted / len(self._picked)) + self._extra
            room = len(self.rewards) + len(self._open) < self._wanted
            if room and self._picked[key.agent] < update_interval:
                self._picked[key.agent] += 1
                self._open.add(key)
            elif not self._open:  # the agents with quota left may have left the game
                self._passed_over += 1
                if self._passed_over > IDLE_EPISODES * len(keys):
                    self._passed_over, self._extra = 0, self._extra + 1

    def end(self, key: EpisodeKey, reward: float | None) -> None:
        """Count an episode if it was picked. One with no reward was abandoned, and is replaced."""
        if key in self._open:
            self._open.remove(key)
            if reward is None:
                self._picked[key.agent] -= 1
            else:
                self.rewards.append(reward)


def score_behaviors(
    harvests: Iterable[CollectResult],
    behaviors: Collection[str],
    episodes: int,
    patience: float,
    watchdog: Watchdog,
) -> dict[str, Score]:
    """Score each behavior. One that is out of the game gets `patience` seconds to show up.

    One whose episodes do not end gets an empty score, or raises if no other is left to score.
    """
    tallies = {behavior: EpisodeSampler(episodes) for behavior in behaviors}
    seen: set[str] = set()
    active_at = math.inf
    for collected in harvests:
        beginning = {key.behavior for key in collected.begun}
        seen |= beginning
        for behavior in beginning & tallies.keys():
            tallies[behavior].begin([key for key in collected.begun if key.behavior == behavior])
        awaited = {key for tally in tallies.values() for key in tally.playing}
        ended = {key: each.reward + each.group_reward for key, each in collected.finished.items()}
        try:
            lost = watchdog.vanished(collected, awaited)
        except UnscorableError as error:
            del tallies[error.behavior]
            if seen.isdisjoint(tallies):
                raise
            logger.warning("%s", error)
            lost = []
        for key in (*ended, *collected.abandoned, *lost):
            if key.behavior in tallies:
                tallies[key.behavior].end(key, ended.get(key))
        waiting = [behavior for behavior, tally in tallies.items() if not tally.complete]
        if any(tallies[name].playing or name in beginning for name in waiting):
            active_at = time.monotonic()
        elif not waiting or time.monotonic() - active_at > patience:
            break
    for behavior, tally in tallies.items():
        if not tally.complete:
            logger.warning("%r played %d of %d episodes.", behavior, len(tally.rewards), episodes)
    rewards = {name: tally.rewards for name, tally in tallies.items()}
    return {name: summarize(rewards.get(name, ())) for name in behaviors if name in seen}
