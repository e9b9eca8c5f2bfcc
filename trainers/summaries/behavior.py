"""One training behavior's summaries: what is gathered, and when written."""

import contextlib
import logging
import math
import random
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Literal

import numpy as np
import yaml

from trainers.episodes import Episode
from trainers.events import BrainStarted, LessonChanged, Played, Summarized, Updated
from trainers.runs.event_file import EventFile
from trainers.runs.metrics import (
    PERCENTILES,
    LessonRow,
    MetricsWriter,
    RewardsRow,
    ScalarsRow,
    SuccessMean,
    statistic_tag,
)
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.span import Span
from trainers.summaries import values

logger = logging.getLogger(__name__)

Aggregation = Literal["average", "most_recent", "sum", "histogram"]

_CAPACITY = 4096  # readings in a histogram's sample
_LARGEST = 3.4e38  # TensorBoard stores 32-bit floats

# Details wait this many seconds, and long enough to take no more than this share of the time.
_DETAILS_PAUSE, _DETAILS_SHARE = 10.0, 0.003
# A row of rewards is due after this share of the steps so far or of `max_steps`, whichever is
# less, once it has this many episodes. Short and long runs alike get a few hundred rows.
_ROW_SHARE_SO_FAR, _ROW_SHARE_OF_MAX, _ROW_EPISODES = 0.02, 0.005, 10


def is_plottable(value: float) -> bool:
    """Return whether a number is finite, and stays so as a 32-bit float."""
    return abs(value) <= _LARGEST


class RunningStats:
    """The exact count, mean and deviation of some readings, and for a histogram a fair sample."""

    def __init__(self, aggregation: Aggregation = "average") -> None:
        self.aggregation = aggregation
        self.count = 0
        self.sample: list[float] = []
        self._total = self._mean = self._squares = self._latest = 0.0
        self._random: random.Random | None = None

    def add(self, value: float) -> None:
        """Take a reading, unless it is NaN or infinite."""
        if not is_plottable(value):
            return
        self._latest = value = float(value)
        self.count += 1
        self._total += value
        offset = value - self._mean  # Welford's method
        self._mean += offset / self.count
        self._squares += offset * (value - self._mean)
        if self.aggregation != "histogram":
            return
        if self.count <= _CAPACITY:
            self.sample.append(value)
        else:  # reservoir sampling
            self._random = self._random or random.Random(0)
            if (slot := self._random.randrange(self.count)) < _CAPACITY:
                self.sample[slot] = value

    @property
    def value(self) -> float:
        """The sum, the latest reading or the mean, as the aggregation asks."""
        if self.aggregation == "sum":
            return self._total
        return self._latest if self.aggregation == "most_recent" else self._total / self.count

    @property
    def std(self) -> float:
        """The readings' standard deviation."""
        return math.sqrt(self._squares / self.count)


class BehaviorSummaries:
    """Gathers one behavior's figures and writes them to its event file and the metrics file."""

    def __init__(
        self,
        started: BrainStarted,
        settings: BehaviorSettings,
        events: EventFile,
        metrics: MetricsWriter,
        clock: Callable[[], float],
        played: Played,
        publish: Callable[[Summarized], None],
    ) -> None:
        self.step = started.step
        self.moving_averages: dict[str, deque[float]] = {}
        self._behavior = started.behavior
        self._settings = settings
        self._span = Span.of(settings)
        self.closed = self._span.is_done(self.step)
        self._played = played  # the latest, for its timings and lessons
        self._export: Callable[[], bytes] | None = started.export
        self._events, self._metrics, self._clock = events, metrics, clock
        self._publish, self._has_groups = publish, settings.trainer.needs_groupmates
        self._written: dict[str, float] = {}  # the latest of each scalar
        self._stats: dict[str, RunningStats] = {}
        self._summary_step = self._rewards_step = started.step
        self._previous = started.step, clock(), dict(played.seconds)  # at the last summary
        self._rewards, self._successes = RunningStats("histogram"), RunningStats()
        self._update: Updated | None = None
        self._details_due = 0.0

    def write_settings(self, run_id: str, seed: int) -> None:
        """Write the settings as text and as a row of the HParams table."""
        settings = self._settings.model_dump(mode="json")
        self.write(
            values.verbatim("Hyperparameters", yaml.safe_dump(settings, sort_keys=False)),
            values.hyperparameters(
                f"{run_id}/{self._behavior}", {"behavior": self._behavior, "seed": seed, **settings}
            ),
        )

    def write_graph(self) -> None:
        """Write the network, unless that has been done. At the start it may not exist yet."""
        if export := self._export:
            self._export = None
            with contextlib.suppress(Exception):  # a checkpoint reports a failed export
                self._events.write_graph(self.step, values.graph_def(export()))

    def add(self, tag: str, value: float, aggregation: Aggregation = "average") -> None:
        """Count a reading toward the next summary."""
        if tag not in self._stats:
            self._stats[tag] = RunningStats(aggregation)
        self._stats[tag].add(value)

    def latest(self, tag: str) -> float | None:
        """Return a figure as it stands since the last summary, or else as it was last written."""
        if window := self.moving_averages.get(tag):
            return fmean(window)
        gathered = self._stats.get(tag)
        return gathered.value if gathered and gathered.count else self._written.get(tag)

    def add_update(self, update: Updated) -> None:
        """Count an update's scalars, and keep its arrays in case details fall due."""
        self.step = max(self.step, update.step)
        self._update = update
        self.write_graph()
        for tag, value in update.scalars.items():
            self.add(tag, value)

    def play(self, event: Played) -> None:
        """Count the event's episodes and statistics, and write what is due."""
        self._played, self._span = event, event.spans.get(self._behavior, self._span)
        for episode in event.counted:
            if episode.behavior == self._behavior:
                self._add_episode(episode)
        for name, value, aggregation in event.statistics:
            self.add(statistic_tag(name), value, aggregation)
        if self._behavior in event.ratings:
            self.add("Self-play/ELO", event.ratings[self._behavior], "most_recent")
        if self._span.is_done(self.step):  # since an earlier event, so its last update is in
            self.close()
            return
        self.step = max(self.step, event.steps.get(self._behavior, 0))
        if not self._span.is_done(self.step):
            self._write_due()

    def close(self) -> None:
        """Write the last summary."""
        self.closed = True
        if self.step > self._summary_step:
            self._summarize(self.step)
        self._write_details(self.step)
        self._write_rewards()

    def write(self, *summaries: values.Value) -> None:
        """Write summaries at the current step."""
        self._events.write(self.step, summaries)

    def write_scalars(
        self, step: int, scalars: Mapping[str, float], others: Iterable[values.Value] = ()
    ) -> None:
        """Write scalars to both files, and other summaries to TensorBoard with them."""
        scalars = {tag: value for tag, value in scalars.items() if is_plottable(value)}
        self._written |= scalars
        if scalars:
            self._events.write(step, [*map(values.scalar, scalars, scalars.values()), *others])
            self._metrics.write(
                ScalarsRow(behavior=self._behavior, step=step, seconds=self._now(), values=scalars)
            )

    def write_lesson(self, change: LessonChanged) -> None:
        """Record a lesson change that this behavior caused."""
        self.write(values.verbatim(f"Lessons/{change.parameter}", change.explanation))
        self._metrics.write(
            LessonRow(
                behavior=self._behavior,
                step=self.step,
                seconds=self._now(),
                parameter=change.parameter,
                lesson=change.lesson,
                explanation=change.explanation,
            )
        )

    def _add_episode(self, episode: Episode) -> None:
        self._rewards.add(episode.total_reward)
        if episode.success is not None:
            self._successes.add(episode.success)
        self.add("Environment/Cumulative Reward", episode.reward, "histogram")
        self.add("Environment/Episode Length", episode.decisions - 1)  # as ML-Agents counts it
        # Only the last agent to leave a group has seen all of its reward.
        if episode.result is not None if episode.group else self._has_groups:
            self.add("Environment/Group Cumulative Reward", episode.group_reward)
        if extrinsic := self._settings.reward_signals.extrinsic:
            self.add("Policy/Extrinsic Reward", extrinsic.strength * episode.total_reward)

    def _write_due(self) -> None:
        multiple = self.step - self.step % self._settings.summary_freq
        row_steps = min(
            self.step * _ROW_SHARE_SO_FAR,
            max(self._settings.planned_steps, self.step) * _ROW_SHARE_OF_MAX,
        )
        if multiple > self._summary_step:
            self._summarize(multiple)
            if self._clock() >= self._details_due:
                self._write_details(multiple)
            self._write_rewards()
        elif self._rewards.count >= _ROW_EPISODES and self.step - self._rewards_step >= row_steps:
            self._write_rewards()

    def _now(self) -> float:
        return round(self._clock(), 3)

    def _summarize(self, step: int) -> None:
        timings, gates = self._played.seconds, self._played.gates()
        gathered = {tag: stats for tag, stats in self._stats.items() if stats.count}
        scalars = {tag: stats.value for tag, stats in gathered.items()}
        scalars |= {tag: fmean(window) for tag, window in self.moving_averages.items() if window}
        scalars |= {f"Environment/Lesson Number/{gate.parameter}": gate.lesson for gate in gates}
        now, (old_step, then, old_timings) = self._clock(), self._previous
        for name, total in timings.items():
            scalars[f"Time/{name.title()}"] = total - old_timings.get(name, 0.0)
        if now > then:
            scalars["Time/Steps Per Second"] = (self.step - old_step) / (now - then)
        histograms = (
            values.histogram(f"{tag}_hist", stats.sample)
            for tag, stats in gathered.items()
            if stats.sample
        )
        self.write_scalars(step, scalars, histograms)
        finite = {tag: float(value) for tag, value in scalars.items() if is_plottable(value)}
        self._publish(Summarized(self._behavior, step, finite))
        self._stats = {}
        self._summary_step, self._previous = step, (self.step, now, dict(timings))

    def _write_details(self, step: int) -> None:
        if self._update is not None:
            start = self._clock()
            self._events.write(step, values.update_details(self._update))
            self._update = None
            cost = self._clock() - start
            self._details_due = start + max(_DETAILS_PAUSE, cost / _DETAILS_SHARE)

    def _write_rewards(self) -> None:
        rewards = self._rewards
        if not rewards.count or self.step == self._rewards_step:
            return
        ranks = np.linspace(0, 100, len(rewards.sample))
        percentiles = np.interp(PERCENTILES, ranks, sorted(rewards.sample)).tolist()
        aim, successes, success = self._settings.success, self._successes, None
        if aim and successes.count:
            success = SuccessMean(aim=aim, episodes=successes.count, mean=successes.value)
        self._metrics.write(
            RewardsRow(
                behavior=self._behavior,
                step=self.step,
                seconds=self._now(),
                episodes=rewards.count,
                mean=rewards.value,
                std=rewards.std,
                percentiles=dict(zip(PERCENTILES, percentiles, strict=True)),
                success=success,
            )
        )
        self._rewards, self._successes = RunningStats("histogram"), RunningStats()
        self._rewards_step = self.step
