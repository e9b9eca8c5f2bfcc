"""The results of the current lessons, as the curriculum's gates measure them."""

import itertools
import logging
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from trainers.confidence import lower_bound
from trainers.envs.base import Statistic
from trainers.episodes import Episode
from trainers.runs.checkpoints import Json
from trainers.settings.behavior import Success
from trainers.settings.parameters import (
    EVERY_BEHAVIOR,
    TOTAL_REWARD,
    CompletionCriteria,
)

logger = logging.getLogger(__name__)

WARN_AFTER_EPISODES = 500  # then a gate that has had nothing to measure draws a warning
MIN_VALUES_FOR_BOUND = 10  # fewer values say too little about their spread

UpdatedMeasures = Collection[tuple[str, str | None]]
"""Each behavior and statistic, or None for its reward, that has just gained a value."""


class SuccessGate(CompletionCriteria):
    """The gate of a range that follows its behavior's `success`, one value for each episode."""

    success: Success

    @property
    def sign(self) -> int:
        """That of the success."""
        return self.success.sign


@dataclass
class Window:
    """One behavior's latest results in its current lesson."""

    rewards: deque[float]
    statistics: dict[str, deque[float]]
    episodes: int = 0  # in this lesson and launch

    def values(self, criteria: CompletionCriteria) -> deque[float]:
        """Return the values that a gate reads."""
        if criteria.measure == "statistic" and criteria.statistic:
            return self.statistics[criteria.statistic]
        return self.rewards


class LessonResults:
    """Each behavior's latest results, and what the gates measure in them."""

    def __init__(
        self, gates: Sequence[CompletionCriteria], lesson_start: Callable[[str], int]
    ) -> None:
        self.current: dict[str, Mapping[str, float]] = {"progress": {}, "elo": {}}  # by behavior
        self._gates, self._lesson_start = gates, lesson_start
        self._successes = {g.success.statistic for g in gates if isinstance(g, SuccessGate)}
        self._windows: dict[str, Window] = {}
        for behavior in sorted({gate.behavior for gate in gates} - {EVERY_BEHAVIOR}):
            self.window(behavior)

    def window(self, behavior: str) -> Window:
        """Return a behavior's window. As in ML-Agents, its longest lesson sets the size."""
        if behavior not in self._windows:
            gates = [gate for gate in self._gates if gate.behavior in (behavior, EVERY_BEHAVIOR)]
            size = max([1, *map(episodes_needed, gates)])
            self._windows[behavior] = Window(
                deque(maxlen=size),
                {gate.statistic: deque(maxlen=size) for gate in gates if gate.statistic},
            )
        return self._windows[behavior]

    def windows_of(self, gate: CompletionCriteria) -> Collection[Window]:
        """Return the windows that a gate reads."""
        if gate.behavior == EVERY_BEHAVIOR:
            return self._windows.values()
        return (self._windows[gate.behavior],)

    def record(
        self, episodes: Sequence[Episode], statistics: Sequence[Statistic], ended: Iterable[Episode]
    ) -> set[tuple[str, str | None]]:
        """Fill the windows. Return each (behavior, statistic or None for reward) that grew."""
        updated: set[tuple[str, str | None]] = set()
        for episode in episodes:
            if episode.stage >= self._lesson_start(episode.behavior) and math.isfinite(
                episode.reward
            ):
                window = self.window(episode.behavior)
                window.rewards.append(float(episode.reward))
                window.episodes += 1
                own = {TOTAL_REWARD: float(episode.total_reward)}
                if episode.success is not None:
                    own |= dict.fromkeys(
                        self._successes & window.statistics.keys(), episode.success
                    )
                for name in own.keys() & window.statistics.keys():
                    window.statistics[name].append(own[name])
                behaviors = episode.behavior, EVERY_BEHAVIOR
                updated.update(itertools.product(behaviors, (None, *own)))
        # A statistic names no episode, but most are reported as one ends.
        stale = {each.behavior for each in ended if each.stage < self._lesson_start(each.behavior)}
        for name, value, _ in statistics:
            for behavior in self._windows.keys() - stale:
                values = self._windows[behavior].statistics.get(name)
                if values is not None and math.isfinite(value) and name not in self._successes:
                    values.append(float(value))
                    updated.update([(behavior, name), (EVERY_BEHAVIOR, name)])
        return updated

    def count(self, gate: CompletionCriteria) -> int:
        """Count the episodes in the window or, if they are fewer, the statistic's values."""
        return sum(min(len(each.rewards), len(each.values(gate))) for each in self.windows_of(gate))

    def measure(self, gate: CompletionCriteria) -> float | None:
        """Measure what the gate measures, before smoothing."""
        if gate.reads_one_value:
            current = self.current[gate.measure]
            if gate.behavior == EVERY_BEHAVIOR and current:
                return fmean(current.values())
            return current.get(gate.behavior)
        minimum = 1 if gate.confidence is None else MIN_VALUES_FOR_BOUND
        means = [
            fmean(values) if gate.confidence is None else lower_bound(values, gate.confidence)
            for window in self.windows_of(gate)
            if len(values := window.values(gate)) >= minimum
        ]
        if not means:
            return None
        return sum(means) if gate.measure == "reward" else fmean(means)

    def has_new_reading(self, gate: CompletionCriteria, updated: UpdatedMeasures) -> bool:
        """Return whether the gate's window is full, and has just grown."""
        return (gate.behavior, gate.statistic) in updated and self.count(gate) >= episodes_needed(
            gate
        )

    def windows_played(self, gate: CompletionCriteria) -> float:
        """Return how many times this lesson has filled the gate's window."""
        return sum(window.episodes for window in self.windows_of(gate)) / episodes_needed(gate)

    def describe(self, gate: CompletionCriteria) -> str:
        """Say what the gate measures, and over how much."""
        who = "all behaviors" if gate.behavior == EVERY_BEHAVIOR else gate.behavior
        if gate.reads_one_value:
            return f"{measure_name(gate)} of {who}"
        size = sum(len(window.values(gate)) for window in self.windows_of(gate))
        unit = "episode" if gate.statistic in (None, TOTAL_REWARD) else "value"
        return f"mean {measure_name(gate)} of {who} over {size} {unit}{'s' * (size != 1)}"

    def clear(self, behavior: str) -> None:
        """Empty a behavior's window, or for `EVERY_BEHAVIOR` all of them."""
        for name, window in self._windows.items():
            if behavior in (name, EVERY_BEHAVIOR):
                window.episodes = 0
                for values in (window.rewards, *window.statistics.values()):
                    values.clear()

    def state(self) -> Json:
        """Return the windows, as JSON."""
        return {
            behavior: {
                "rewards": list(window.rewards),
                "statistics": {name: list(kept) for name, kept in window.statistics.items()},
            }
            for behavior, window in self._windows.items()
        }

    def restore(self, state: Json) -> None:
        """Fill the windows with what `state` returned."""
        for behavior, saved in state.items():
            window = self.window(behavior)
            window.rewards.extend(saved["rewards"])
            for name, values in window.statistics.items():
                values.extend(saved["statistics"].get(name, ()))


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


def episodes_needed(gate: CompletionCriteria) -> int:
    """Return how many episodes fill a gate's window."""
    needs_several = gate.confidence is not None or gate.step_back_threshold is not None
    return max(gate.min_lesson_length, MIN_VALUES_FOR_BOUND * needs_several)


def measure_name(gate: CompletionCriteria) -> str:
    """Name what a gate measures. A game's statistic never passes for one of our measures."""
    if gate.statistic in ("reward", "progress", "ELO"):
        return f"statistic {gate.statistic}"
    return gate.statistic or ("ELO" if gate.measure == "elo" else gate.measure)
