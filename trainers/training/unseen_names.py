"""Warning of names in a curriculum that the game never uses."""

import logging
from collections.abc import Mapping, Sequence

from trainers.envs.base import Statistic
from trainers.events import Episode
from trainers.settings.parameters import (
    EVERY_BEHAVIOR,
    TOTAL_REWARD,
    CompletionCriteria,
)

logger = logging.getLogger(__name__)

WARN_AFTER_EPISODES = 500  # then a gate that has had nothing to measure draws a warning


class UnseenNames:
    """Points out, once, the names in gates that the game has not used. They may be typos."""

    def __init__(self, gates: Sequence[CompletionCriteria]) -> None:
        self._gates, self._gated = gates, {gate.behavior for gate in gates}
        self._episodes_to_warning = WARN_AFTER_EPISODES
        self._seen_behaviors, self._seen_statistics = {EVERY_BEHAVIOR}, {TOTAL_REWARD}
        self._unrated = {gate.behavior for gate in gates if gate.measure == "elo"}

    def check(
        self,
        episodes: Sequence[Episode],
        statistics: Sequence[Statistic],
        levels: Mapping[str, Mapping[str, float]],
    ) -> None:
        """Take one poll's results, with each behavior's "progress" and "elo"."""
        if episodes and self._unrated:
            rated, ended = levels["elo"], {episode.behavior for episode in episodes}
            for name in sorted(self._unrated & {*ended, EVERY_BEHAVIOR}):
                self._unrated.remove(name)
                if not (name in rated or (rated and name == EVERY_BEHAVIOR)):
                    logger.warning("A lesson waits for the ELO of %r, which needs self_play.", name)
        if self._episodes_to_warning <= 0:
            return
        self._seen_behaviors.update(levels["progress"], (episode.behavior for episode in episodes))
        self._seen_statistics.update(statistic.name for statistic in statistics)
        self._episodes_to_warning -= len(episodes)
        if self._episodes_to_warning > 0:
            return
        named = {gate.statistic for gate in self._gates if gate.statistic}
        for kind, unseen in (
            ("behavior", self._gated - self._seen_behaviors),
            ("statistic", named - self._seen_statistics),
        ):
            for name in sorted(unseen):
                logger.warning("A lesson waits for the %s %r, which has not appeared.", kind, name)
