"""One training behavior's summaries: what is gathered, and when it is written."""

import contextlib
import math
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal

import numpy as np
import yaml

from trainers.events import BrainStarted, Episode, Gate, LessonChanged, Summarized, Updated
from trainers.runs.event_file import EventFile
from trainers.runs.metrics import PERCENTILES, LessonRow, MetricsWriter, RewardsRow, ScalarsRow
from trainers.settings.behavior import BehaviorSettings
from trainers.specs import Array
from trainers.summaries import values
from trainers.summaries.pictures import HeatMap, camera_grid
from trainers.summaries.values import graph_def

Aggregation = Literal["average", "most_recent", "sum", "histogram"]

_CAPACITY = 4096
_LARGEST = 3.4e38  # TensorBoard stores 32-bit floats

# Details wait this many seconds, and long enough to take no more than this share of the time.
_DETAILS_PAUSE, _DETAILS_SHARE = 10.0, 0.003
# A row of rewards is due after this share of the steps so far or of `max_steps`, whichever is
# less, once it has this many episodes. Short and long runs alike get a few hundred rows.
_ROW_SHARE_SO_FAR, _ROW_SHARE_OF_MAX, _ROW_EPISODES = 0.02, 0.005, 10

_MOST_ACTIONS, _MOST_NUMBERS = 32, 20_000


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
        timings: Mapping[str, float],
        publish: Callable[[Summarized], None],
    ) -> None:
        self.step = started.step
        self.closed = started.step >= settings.max_steps
        self.moving_averages: dict[str, deque[float]] = {}
        self._behavior = started.behavior
        self._settings = settings
        self._export: Callable[[], bytes] | None = started.export
        self._events, self._metrics, self._clock = events, metrics, clock
        self._publish, self._has_groups = publish, settings.trainer.needs_groupmates
        extrinsic = settings.reward_signals.extrinsic
        self._strength = extrinsic.strength if extrinsic else None
        self._written: dict[str, float] = {}  # the latest of each scalar
        self._stats: dict[str, RunningStats] = {}
        self._summary_step = self._rewards_step = started.step
        self._previous = started.step, clock(), dict(timings)
        self._rewards = RunningStats("histogram")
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
                self._events.write_graph(self.step, graph_def(export()))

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

    def add_episode(self, episode: Episode) -> None:
        """Put an episode in the summary of the period in which it ended, as ML-Agents does."""
        self.add("Environment/Cumulative Reward", episode.reward, "histogram")
        self.add("Environment/Episode Length", episode.decisions - 1)  # as ML-Agents counts it
        # Only the last agent to leave a group has seen all of its reward.
        if episode.result is not None if episode.group else self._has_groups:
            self.add("Environment/Group Cumulative Reward", episode.group_reward)
        if self._strength is not None:
            self.add("Policy/Extrinsic Reward", self._strength * episode.total_reward)

    def count_episode(self, episode: Episode) -> None:
        """Put an episode in the reward rows, which take them in the order in which they began."""
        self._rewards.add(episode.total_reward)

    def add_update(self, update: Updated) -> None:
        """Count an update's scalars, and keep its arrays in case details fall due."""
        self.step = max(self.step, update.step)
        self._update = update
        self.write_graph()
        for tag, value in update.scalars.items():
            self.add(tag, value)

    def advance(
        self, step: int, timings: Mapping[str, float], gates: Callable[[], Sequence[Gate]]
    ) -> None:
        """Move to `step`, and write what is due."""
        self.step = step = max(self.step, step)
        if step >= self._settings.max_steps:
            return  # `close` follows, once the last update has been reported
        multiple = step - step % self._settings.summary_freq
        if multiple > self._summary_step:
            self._summarize(multiple, timings, gates())
            if self._clock() >= self._details_due:
                self._write_details(multiple)
            self._write_rewards()
        elif self._rewards.count >= _ROW_EPISODES and step - self._rewards_step >= min(
            step * _ROW_SHARE_SO_FAR, self._settings.max_steps * _ROW_SHARE_OF_MAX
        ):
            self._write_rewards()

    @property
    def at_limit(self) -> bool:
        """Whether the behavior has reached `max_steps`."""
        return self.step >= self._settings.max_steps

    def close(self, timings: Mapping[str, float], gates: Sequence[Gate]) -> None:
        """Write the last summary."""
        self.closed = True
        if self.step > self._summary_step:
            self._summarize(self.step, timings, gates)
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

    def _now(self) -> float:
        return round(self._clock(), 3)

    def _summarize(self, step: int, timings: Mapping[str, float], gates: Sequence[Gate]) -> None:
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
            self._events.write(step, details(self._update))
            self._update = None
            cost = self._clock() - start
            self._details_due = start + max(_DETAILS_PAUSE, cost / _DETAILS_SHARE)

    def _write_rewards(self) -> None:
        rewards = self._rewards
        if not rewards.count or self.step == self._rewards_step:
            return
        ranks = np.linspace(0, 100, len(rewards.sample))
        percentiles = np.interp(PERCENTILES, ranks, sorted(rewards.sample)).tolist()
        self._metrics.write(
            RewardsRow(
                behavior=self._behavior,
                step=self.step,
                seconds=self._now(),
                episodes=rewards.count,
                mean=rewards.value,
                std=rewards.std,
                percentiles=dict(zip(PERCENTILES, percentiles, strict=True)),
            )
        )
        self._rewards, self._rewards_step = RunningStats("histogram"), self.step


def details(update: Updated) -> Iterator[values.Value]:
    """Describe an update's weights, gradients, actions, advantages, critic and cameras."""
    for name, weights in update.weights.items():
        yield values.histogram(f"Weights/{name}", _thinned(weights))
    for name, gradients in update.gradients.items():
        yield values.histogram(f"Gradients/{name}", _thinned(gradients))
    for index, actions in enumerate(update.continuous_actions.T[:_MOST_ACTIONS]):
        yield values.histogram(f"Actions/Continuous {index}", actions)
    for index, actions in enumerate(update.discrete_actions.T[:_MOST_ACTIONS]):
        yield values.histogram(f"Actions/Branch {index}", actions)
    yield values.histogram("Policy/Advantages", update.advantages)
    critic = HeatMap.of(update.step, update.returns, update.values, same_range=True)
    labels = "return", "predicted"  # a perfect critic is the diagonal
    yield from critic.summaries("Policy/Value Against Return", labels, diagonal=True)
    for sensor, frames in update.images.items():
        if frames.size:
            yield values.image(f"Cameras/{sensor}", camera_grid(frames))


def _thinned(array: Array) -> Array:
    """Sample a large layer, whose histogram looks the same from a part of it."""
    if array.size <= _MOST_NUMBERS:
        return array
    return array.ravel()[np.random.default_rng(0).integers(array.size, size=_MOST_NUMBERS)]
