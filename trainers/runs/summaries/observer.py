"""The observer that turns a run's events into summaries."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from trainers.events import (
    BrainStarted,
    Event,
    Finished,
    Gate,
    LessonChanged,
    Played,
    Saved,
    Updated,
)
from trainers.runs.metrics import MetricsWriter
from trainers.runs.names import brain_folder
from trainers.runs.summaries.brain import BrainSummaries
from trainers.runs.summaries.event_file import EventFile
from trainers.runs.summaries.log import BrainLog
from trainers.runs.summaries.tags import statistic_tag
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.parameters import EVERY_BEHAVIOR
from trainers.settings.run import RunSettings


class Summaries:
    """Writes each training brain's TensorBoard folder, and the run's metrics file.

    Nothing is written or changed before the first `BrainStarted`. `Finished`, or else leaving
    the context, writes the last summaries.
    """

    def __init__(
        self, path: Path, settings: RunSettings, *, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._path, self._settings, self._clock = path, settings, clock
        self._metrics = MetricsWriter(path)
        self._brains: dict[str, BrainSummaries] = {}
        self._logs: dict[str, BrainLog] = {}
        self._origin = 0.0  # when training would have begun, had it run without a break
        self._sections: Mapping[str, float] = {}
        self._gates: Callable[[], Sequence[Gate]] = tuple

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def __call__(self, event: Event) -> None:
        """Take in an event, and write whatever it makes due."""
        match event:
            case Played():
                self._play(event)
            case BrainStarted(settings=BehaviorSettings() as settings):
                self._start(event, settings)
            case Updated():
                if (brain := self._brains.get(event.behavior)) and not brain.closed:
                    brain.add_update(event)
            case LessonChanged():
                for behavior, brain in self._brains.items():
                    if event.behavior in (behavior, EVERY_BEHAVIOR) and not brain.closed:
                        brain.write_lesson(event)
            case Saved():
                for behavior, brain in self._brains.items():
                    brain.step = max(brain.step, event.steps.get(behavior, 0))
            case Finished():
                self._close()

    def log(self, behavior: str) -> BrainLog:
        """Return the log for users' own summaries of this brain."""
        if behavior not in self._logs:
            self._logs[behavior] = BrainLog(behavior, self._brains)
        return self._logs[behavior]

    def _seconds(self) -> float:
        return self._clock() - self._origin

    def _start(self, event: BrainStarted, settings: BehaviorSettings) -> None:
        trained = self._metrics.rewind(event.behavior, event.step)
        if not self._brains:
            self._origin = self._clock() - trained
        events = EventFile(brain_folder(self._path, event.behavior), event.step)
        brain = self._brains[event.behavior] = BrainSummaries(
            event, settings, events, self._metrics, self._seconds, self._sections
        )
        brain.introduce(
            event.graph, self._settings.checkpoint_settings.run_id, self._settings.env_settings.seed
        )

    def _play(self, event: Played) -> None:
        self._sections, self._gates = event.seconds, event.gates
        for behavior, brain in self._brains.items():
            if brain.closed:
                continue
            for episode in event.episodes:
                if episode.behavior == behavior:
                    brain.add_episode(episode)
            for name, value, aggregation in event.statistics:
                brain.add(statistic_tag(name), value, aggregation)
            if behavior in event.ratings:
                brain.add("Self-play/ELO", event.ratings[behavior], "most_recent")
            if brain.at_limit:
                brain.close(event.seconds, event.gates())
            else:
                brain.advance(event.steps.get(behavior, 0), event.seconds, event.gates)

    def _close(self) -> None:
        for brain in self._brains.values():
            if not brain.closed:
                brain.close(self._sections, self._gates())
