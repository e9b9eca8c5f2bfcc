"""The observer that turns a run's events into summaries."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from trainers.events import (
    BrainStarted,
    Evaluated,
    Event,
    Finished,
    LessonChanged,
    Observer,
    Played,
    Saved,
    Summarized,
    Updated,
)
from trainers.runs.event_file import EventFile
from trainers.runs.metrics import MetricsWriter
from trainers.runs.names import behavior_folder
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.parameters import EVERY_BEHAVIOR
from trainers.settings.run import RunSettings
from trainers.summaries.behavior import BehaviorSummaries
from trainers.summaries.log import BrainLog
from trainers.summaries.trackers import GuardedWriter


class Summaries:
    """Writes each training behavior's TensorBoard folder, and the run's metrics file.

    Nothing is written or changed before the first `BrainStarted`. `Finished`, or else leaving
    the context, writes the last summaries. Each summary goes to the statistics writers, and to
    `on_summary` unless the run is failing.
    """

    def __init__(
        self, path: Path, settings: RunSettings, *, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._path, self._settings, self._clock = path, settings, clock
        self._metrics = MetricsWriter(path)
        self._by_behavior: dict[str, BehaviorSummaries] = {}
        self._logs: dict[str, BrainLog] = {}
        self._origin = 0.0  # when training would have begun, had it run without a break
        self._played = Played({}, (), (), {}, gates=tuple)  # the latest
        self._writers: list[GuardedWriter] = []
        self._unannounced: list[Summarized] = []
        self.on_summary: Observer = lambda _: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()
        for writer in self._writers:
            writer.close()

    def __call__(self, event: Event) -> None:
        """Take in an event, and write whatever it makes due."""
        match event:
            case Played():
                self._played = event
                for summaries in self._open().values():
                    summaries.play(event)
            case BrainStarted(settings=BehaviorSettings() as settings):
                self._start(event, settings)
            case Updated() if event.behavior in self._open():
                self._by_behavior[event.behavior].add_update(event)
            case LessonChanged():
                for behavior, summaries in self._open().items():
                    if event.behavior in (behavior, EVERY_BEHAVIOR):
                        summaries.write_lesson(event)
            case Evaluated():
                scores = {"Evaluation/Mean Reward": event.mean, "Evaluation/Std": event.std}
                scores |= {} if event.success is None else {"Evaluation/Success": event.success}
                self._by_behavior[event.behavior].write_scalars(event.step, scores)
            case Saved():
                for behavior, summaries in self._by_behavior.items():
                    summaries.step = max(summaries.step, event.steps.get(behavior, 0))
                    if behavior in event.models:
                        summaries.write_graph()
            case Finished():
                self._close()
        while self._unannounced:
            self.on_summary(self._unannounced.pop(0))

    def log(self, behavior: str) -> BrainLog:
        """Return the log for users' own summaries of this behavior."""
        if behavior not in self._logs:
            self._logs[behavior] = BrainLog(behavior, self._by_behavior)
        return self._logs[behavior]

    def _publish(self, summary: Summarized) -> None:
        for writer in self._writers:
            writer(summary)
        self._unannounced.append(summary)

    def _seconds(self) -> float:
        return self._clock() - self._origin

    def _start(self, event: BrainStarted, settings: BehaviorSettings) -> None:
        trained = self._metrics.rewind(event.behavior, event.step)
        if not self._by_behavior:
            self._origin = self._clock() - trained
            self._writers = [
                GuardedWriter(name, own, self._path) for name, own in self._settings.stats_writers
            ]
        events = EventFile(behavior_folder(self._path, event.behavior), event.step)
        summaries = self._by_behavior[event.behavior] = BehaviorSummaries(
            event, settings, events, self._metrics, self._seconds, self._played, self._publish
        )
        summaries.write_settings(
            self._settings.checkpoint_settings.run_id, self._settings.env_settings.seed
        )

    def _open(self) -> dict[str, BehaviorSummaries]:
        """Return the summaries of the behaviors that are still training."""
        return {name: each for name, each in self._by_behavior.items() if not each.closed}

    def _close(self) -> None:
        for summaries in self._open().values():
            summaries.close()
