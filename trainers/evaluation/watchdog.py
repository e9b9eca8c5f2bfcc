"""Noticing that a score waits for episodes which will never end."""

import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from trainers.errors import GameError
from trainers.rollout.collector import LocalCollector
from trainers.rollout.results import CollectResult, EpisodeKey

logger = logging.getLogger(__name__)

LONGEST_EPISODE = 100_000  # decisions
NOTICE_SECONDS = 15.0  # of waiting before it is first reported; the pause then doubles
CHECK_SECONDS = 0.25


class UnscorableError(GameError):
    """A behavior's episodes do not end."""

    def __init__(self, behavior: str, cause: str) -> None:
        super().__init__(f"{behavior!r} cannot be scored: {cause}")
        self.behavior = behavior


@dataclass
class _AwaitedEpisode:
    decisions: int
    found_at: float
    decided_at: float


class Watchdog:
    """Follows the episodes that a score waits for, and logs when the wait is long.

    An agent has vanished if the game plays on for `timeout` seconds without it. Time in which
    the game sends nothing, as at a breakpoint, does not count.
    """

    def __init__(
        self,
        collector: LocalCollector,
        timeout: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._collector, self._timeout, self._clock = collector, timeout, clock
        self._checked_at = self._waiting_since = clock()
        self._notice_after = NOTICE_SECONDS
        self._messages = 0
        self._played = self._awaited_at = 0.0  # in seconds of play, as in `_AwaitedEpisode`
        self._watched: dict[EpisodeKey, _AwaitedEpisode] = {}
        self._lost_at: dict[str, float] = {}  # by behavior, since its last finished episode
        self._warned: set[str] = set()

    @property
    def idle(self) -> bool:
        """Whether the game has played on for `timeout` seconds with no awaited episode."""
        return self._played - self._awaited_at > self._timeout

    def vanished(
        self, collected: CollectResult, awaited: Collection[EpisodeKey]
    ) -> list[EpisodeKey]:
        """Return the awaited episodes to give up. `awaited` includes those ending in `collected`.

        Raises `UnscorableError` if an episode is too long, or if agents only ever vanish.
        """
        now = self._clock()
        for key in collected.finished:
            self._lost_at.pop(key.behavior, None)
            if key in awaited:
                self._waiting_since, self._notice_after = now, NOTICE_SECONDS
        if awaited:
            self._awaited_at = self._played
        if (elapsed := now - self._checked_at) < CHECK_SECONDS:
            return []
        if self._messages != self._collector.messages:
            self._played += min(elapsed, 4 * CHECK_SECONDS)  # one long step is a pause too
        self._checked_at, self._messages = now, self._collector.messages
        self._follow(awaited)
        if now - self._waiting_since > self._notice_after:
            self._notice_after *= 2
            self._report(now - self._waiting_since)
        silent_since = self._played - self._timeout
        lost = [key for key, each in self._watched.items() if each.decided_at < silent_since]
        for key in lost:
            self._give_up(key)
        return lost

    def _follow(self, awaited: Collection[EpisodeKey]) -> None:
        earlier, self._watched = self._watched, {}
        for key, decisions in self._collector.open_episodes().items():
            if key not in awaited:
                continue
            if decisions > LONGEST_EPISODE:
                raise UnscorableError(
                    key.behavior,
                    f"an episode has passed the limit of {LONGEST_EPISODE:,} decisions. "
                    "Give its agents a Max Step, or end their episodes in the game.",
                )
            watched = earlier.get(key) or _AwaitedEpisode(decisions, self._played, self._played)
            if decisions != watched.decisions:
                watched.decisions, watched.decided_at = decisions, self._played
            self._watched[key] = watched

    def _report(self, seconds: float) -> None:
        if not self._watched:
            logger.info("Waiting for an episode to begin, for %.0f s so far.", seconds)
            return
        key, longest = max(self._watched.items(), key=lambda item: item[1].decisions)
        logger.info(
            "Waiting for an episode to end, for %.0f s so far. The longest, of %r, has %s "
            "decisions, and the limit is %s.",
            *(seconds, key.behavior, f"{longest.decisions:,}", f"{LONGEST_EPISODE:,}"),
        )

    def _give_up(self, key: EpisodeKey) -> None:
        silence = f"asked for no decision in {self._timeout:g} s (--timeout-wait)"
        if self._watched[key].found_at > self._lost_at.setdefault(key.behavior, self._played):
            raise UnscorableError(
                key.behavior, f"one agent after another {silence}, and no episode has ended."
            )
        if key.behavior not in self._warned:
            self._warned.add(key.behavior)
            logger.warning(
                "An agent of %r %s, and did not end its episode. Such episodes are left out.",
                *(key.behavior, silence),
            )
