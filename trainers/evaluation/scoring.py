"""Mean rewards and statistics, from episodes that are picked without favoring short ones."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from statistics import fmean, stdev
from typing import NamedTuple

from trainers.confidence import mean_margin
from trainers.envs.base import Statistic
from trainers.evaluation.watchdog import UnscorableError, Watchdog
from trainers.rollout.results import CollectResult, EpisodeKey

logger = logging.getLogger(__name__)

MAX_SKIPPED = 20  # episodes per source, skipped while none is awaited, before all quotas rise by 1

Watcher = Callable[[CollectResult, Collection[EpisodeKey]], None]
"""Is shown each result, and the episodes in it that count towards the score."""


class EpisodeSampler:
    """Takes an equal quota of episodes from each source, which is an agent or a group.

    Taking the first episodes to end would favor short ones. Stable-Baselines3's `evaluate_policy`
    has such quotas too, but here a source may join or leave the game at any time.
    """

    def __init__(self, episodes: int) -> None:
        self.values: list[float] = []
        self.awaited: dict[EpisodeKey, Hashable] = {}  # picked and not yet ended, to their source
        self.concurrent = 1  # the most sources seen together; a game may keep making new ones
        self._episodes = episodes
        self._ranks: dict[Hashable, int] = {}  # in order of appearance
        self._picked: Counter[Hashable] = Counter()
        self._skipped = 0

    @property
    def complete(self) -> bool:
        """Whether enough episodes have ended."""
        return len(self.values) >= self._episodes

    def add_sources(self, sources: Collection[Hashable]) -> None:
        """Share the quotas with these sources, which are playing at the same time."""
        for source in sources:
            self._ranks.setdefault(source, len(self._ranks))
        self.concurrent = max(self.concurrent, len(set(sources)))

    def offer(self, key: EpisodeKey, source: Hashable) -> None:
        """Pick an episode if its source has quota left."""
        self.add_sources([source])
        quota = math.ceil((self._episodes - self._ranks[source]) / len(self._ranks))
        quota += self._skipped // (MAX_SKIPPED * self.concurrent)
        if self._picked[source] < quota and len(self.values) + len(self.awaited) < self._episodes:
            self._picked[source] += 1
            self.awaited[key] = source
        elif not self.awaited:  # the sources with quota left may have left the game
            self._skipped += 1

    def end(self, key: EpisodeKey, value: float | None) -> None:
        """Count an episode if it was picked. One with no value was abandoned, and is replaced."""
        if key in self.awaited:
            source = self.awaited.pop(key)
            if value is None:
                self._picked[source] -= 1
            else:
                self.values.append(value)


class GameStatistics:
    """The game's `StatsRecorder` values during the episodes that count towards a score.

    A value names no agent. So it is weighted by the share that counts of the episodes which ended
    with it, or else of those in play. Otherwise quick agents would add many more values than slow.
    """

    def __init__(self, behaviors: Collection[str]) -> None:
        self._behaviors = behaviors  # the scored ones. Others' episodes do not dilute a value.
        self._playing: set[EpisodeKey] = set()
        self._latest: dict[str, Statistic] = {}
        self._totals: dict[str, float] = {}
        self._weights: dict[str, float] = {}

    def add(self, collected: CollectResult, counted: Collection[EpisodeKey]) -> None:
        """Take one result's values."""
        self._playing.update(key for key in collected.begun if key.behavior in self._behaviors)
        if collected.statistics:
            sources = (collected.finished.keys() & self._playing) or self._playing
            share = sum(key in counted for key in sources) / max(len(sources), 1)
            weight = max(share, 1e-12)  # a name that only other episodes report still has a mean
            for each in collected.statistics:
                if math.isfinite(each.value):
                    name, self._latest[each.name] = each.name, each
                    self._totals[name] = self._totals.get(name, 0) + weight * each.value
                    self._weights[name] = self._weights.get(name, 0) + weight
        self._playing.difference_update(collected.finished, collected.abandoned)

    def values(self, episodes: int) -> dict[str, float]:
        """Return each mean, latest value or sum per episode, as its aggregation asks."""
        values = {}
        for name, latest, aggregation in sorted(self._latest.values()):
            divisor = max(episodes, 1) if aggregation == "sum" else self._weights[name]
            mean = round(self._totals[name] / divisor, 9)
            values[name] = latest if aggregation == "most_recent" else mean
        return values


class Score(NamedTuple):
    """A behavior's own plus group rewards. `low` and `high` bound the mean with 95% confidence.

    `statistics` are the whole game's, and so the same for each behavior.
    """

    episodes: int
    mean: float
    std: float
    low: float
    high: float
    statistics: Mapping[str, float] = {}

    def statistic(self, name: str, is_sum: bool) -> float | None:
        """Return one of the statistics. A `Sum` that the game never sent is 0."""
        return self.statistics.get(name, 0.0 if is_sum else None)


def summarize(rewards: Collection[float]) -> Score:
    """Return the mean with Student's t interval. A figure that needs more episodes is NaN."""
    count = len(rewards)
    mean = fmean(rewards) if count else math.nan
    if count < 2:
        return Score(count, mean, math.nan, math.nan, math.nan)
    margin = mean_margin(rewards)
    return Score(count, mean, stdev(rewards), mean - margin, mean + margin)


def score_behaviors(
    steps: Iterable[CollectResult],
    behaviors: Collection[str],
    episodes: int,
    timeout: float,
    watchdog: Watchdog,
    optional: Collection[str] = (),
    watch: Watcher = lambda _, __: None,
) -> dict[str, Score]:
    """Score each behavior. One that has no agent in the game gets `timeout` seconds to appear.

    One in `optional` is not waited for, and is scored only if it appears. Episodes are picked as
    they begin, and then awaited. A behavior whose episodes do not end gets an empty score, or
    raises if no other is left to score.
    """
    samplers = {behavior: EpisodeSampler(episodes) for behavior in behaviors}
    seen: set[str] = set()
    statistics, active_at, announced = GameStatistics(behaviors), math.inf, False
    for collected in steps:
        beginning = {key.behavior for key in collected.begun}
        seen |= beginning
        if seen:
            active_at = min(active_at, time.monotonic())
        for behavior in beginning & samplers.keys():
            keys = [key for key in collected.begun if key.behavior == behavior]
            samplers[behavior].add_sources([key.agent for key in keys])
            for key in keys:
                samplers[behavior].offer(key, key.agent)
        awaited = {key for sampler in samplers.values() for key in sampler.awaited}
        statistics.add(collected, awaited)
        watch(collected, awaited)
        ended = {key: each.total_reward for key, each in collected.finished.items()}
        try:
            lost = watchdog.vanished(collected, awaited)
        except UnscorableError as error:
            del samplers[error.behavior]
            if seen.isdisjoint(samplers):
                raise
            logger.warning("%s", error)
            lost = []
        for key in (*ended, *collected.abandoned, *lost):
            if key.behavior in samplers:
                samplers[key.behavior].end(key, ended.get(key))
        waiting = [
            name
            for name, sampler in samplers.items()
            if not sampler.complete and (name in seen or name not in optional)
        ]
        if any(samplers[name].awaited or name in beginning for name in waiting):
            active_at = time.monotonic()
        elif not waiting or time.monotonic() - active_at > timeout:
            break
        elif seen and seen.isdisjoint(waiting) and not announced:
            announced = True
            logger.warning(
                "No agent of %s has appeared. Waiting up to %g s (--timeout-wait) for one.",
                *(" or ".join(map(repr, waiting)), timeout),
            )
    for behavior, sampler in samplers.items():
        if not sampler.complete:
            logger.warning("%r played %d of %d episodes.", behavior, len(sampler.values), episodes)
    rewards = {name: sampler.values for name, sampler in samplers.items()}
    reported = statistics.values(max(map(len, rewards.values()), default=0))
    return {
        name: summarize(rewards.get(name, ()))._replace(statistics=reported)
        for name in behaviors
        if name in seen
    }
