"""Choosing the episodes that count towards a score or a win rate."""

import math
from collections import Counter
from collections.abc import Collection, Hashable

from trainers.rollout.results import EpisodeKey

MAX_SKIPPED = 20  # episodes per source, skipped while none is awaited, before all quotas rise by 1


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
