"""Giving each finished episode a value of the statistic that its behavior's `success` names."""

import logging
import math
from statistics import fmean

from trainers.rollout.results import CollectResult, EpisodeKey

logger = logging.getLogger(__name__)

WARN_AFTER_EPISODES = 200


class SuccessReader:
    """Deals a statistic's values out to the episodes that end with them, or next after them.

    A `StatsRecorder` value names no agent, so one episode may get another's, but their mean is
    right. As part of an episode, it then counts in the same order and lesson as the reward.
    An episode has the mean of its values, or none. For a `Sum` it has their sum, which may be 0.
    """

    def __init__(self, behavior: str, statistic: str, is_sum: bool = False) -> None:
        self._behavior, self._statistic = behavior, statistic
        self.is_sum = is_sum  # a checkpoint knows, since a good policy may never send it again
        self._arrived = {statistic} if is_sum else set()
        self._values: list[float] = []  # since an episode last ended
        self._dealt: dict[EpisodeKey, float] = {}  # until the episode is counted
        self._episodes, self._warned = 0, False

    def fill_in(self, collected: CollectResult) -> None:
        """Set the `success` of the behavior's finished and counted episodes."""
        for name, value, aggregation in collected.statistics:
            self._arrived.add(name)
            if name == self._statistic and math.isfinite(value):
                self._values.append(float(value))
                self.is_sum = aggregation == "sum"
        if ended := [key for key in collected.finished if key.behavior == self._behavior]:
            for index, key in enumerate(ended):
                if (own := self._values[index :: len(ended)]) or self.is_sum:
                    self._dealt[key] = value = math.fsum(own) if self.is_sum else fmean(own)
                    collected.finished[key] = collected.finished[key]._replace(success=value)
            self._values, self._episodes = [], self._episodes + len(ended)
            if self._episodes >= WARN_AFTER_EPISODES:
                self.warn_if_missing()
        for key in collected.counted.keys() & self._dealt.keys():
            collected.counted[key] = collected.counted[key]._replace(success=self._dealt.pop(key))

    def warn_if_missing(self) -> None:
        """Say once that episodes have ended without the statistic, and which others arrived."""
        if self._episodes and not (self._warned or self._statistic in self._arrived):
            self._warned = True
            logger.warning(
                "%s: success names %r, which has not arrived in %d episodes. Until it does, the "
                "reward stands in. The game's statistics so far: %s.",
                *(self._behavior, self._statistic, self._episodes),
                ", ".join(map(repr, sorted(self._arrived))) or "none",
            )
