"""Reward curves as arrays, for the report and for notebooks, and plotted with Matplotlib."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from trainers.errors import ModelError, require_package
from trainers.report.comparison import Group, group_runs
from trainers.report.estimates import Line, across_seeds, bin_numbers, smoothed
from trainers.runs.metrics import PERCENTILES, BehaviorMetrics, LessonRow, Point
from trainers.runs.names import behavior_folder
from trainers.runs.reader import Run
from trainers.runs.run import load_run
from trainers.settings.behavior import Success
from trainers.specs import Array

if TYPE_CHECKING:  # listing runs waits for neither Matplotlib nor TensorBoard
    from matplotlib.figure import Figure

    from trainers.summaries.values import HeatMap

_FINAL_SHARE = 0.1
_BAND_BINS = 30
_RANKS = np.arange(0.5, 100)


class Histogram(NamedTuple):
    """A distribution at one step."""

    step: int
    edges: Array  # [bins + 1]
    counts: Array  # [bins]


@dataclass(frozen=True, eq=False)
class Curve:
    """One behavior's rewards in one run. Each point covers the episodes since the one before."""

    run: str
    group: str  # shared by runs that differ only in seed
    behavior: str
    steps: Array = field(repr=False)
    seconds: Array = field(repr=False)  # of training, over all launches
    episodes: Array = field(repr=False)
    reward: Array = field(repr=False)  # the mean
    percentiles: Mapping[int, Array] = field(repr=False)
    lessons: Sequence[LessonRow] = field(repr=False)
    scalars: Mapping[str, Sequence[Point]] = field(repr=False)  # by TensorBoard tag
    folder: Path = field(repr=False)  # of its TensorBoard files
    success: "Curve | None" = field(default=None, repr=False)  # whose `reward` is that statistic
    aim: Success | None = None  # of such a curve

    @cached_property
    def histograms(self) -> dict[str, list[Histogram]]:
        """Each tag's histograms, in order of step."""
        found: dict[str, list[Histogram]] = {}
        for step, value in self._summaries():
            if value.HasField("histo") and (own := value.histo).bucket:
                edges = np.clip([own.min, *own.bucket_limit], own.min, own.max)
                found.setdefault(value.tag, []).append(Histogram(step, edges, np.array(own.bucket)))
        return found

    @cached_property
    def heat_maps(self) -> dict[str, list["HeatMap"]]:
        """Each tag's heat maps, in order of step."""
        from trainers.summaries.values import HeatMap

        found: dict[str, list[HeatMap]] = {}
        for tag, heat_map in filter(None, itertools.starmap(HeatMap.read, self._summaries())):
            found.setdefault(tag, []).append(heat_map)
        return found

    def scalar(self, tag: str) -> Line:
        """Return a scalar against steps."""
        steps, _, values = np.array(self.scalars[tag]).T
        return Line(steps, values)

    def _summaries(self) -> Iterator[tuple[int, Any]]:
        from trainers.runs.event_file import read_events

        for file in sorted(self.folder.glob("events.out.tfevents.*")):
            for event, _ in read_events(file):
                yield from ((event.step, value) for value in event.summary.value)

    @property
    def final(self) -> float:
        """The mean reward of the episodes in the last tenth of the steps."""
        return self.recent()

    def recent(self, share_trained: float = 1, since: int = 0) -> float:
        """Return `final` for a curve that covers only a share of its training so far.

        The window is a tenth of the whole training. It leaves out the steps up to `since`, but
        always holds the latest point.
        """
        start = max(self.steps[-1] * (1 - _FINAL_SHARE / share_trained), since)
        late = self.steps > min(start, self.steps[-1] - 1)
        return float(np.average(self.reward[late], weights=self.episodes[late]))

    @property
    def overall(self) -> float:
        """The area under the curve per step, which is higher for a fast learner."""
        return float(np.average(self.reward, weights=np.diff(self.steps, prepend=0)))


def load_curves(*runs: Run | str | Path) -> list[Curve]:
    """Read a curve for each behavior of each run, or run's folder, that has finished an episode."""
    opened = [run if isinstance(run, Run) else load_run(run) for run in runs]
    return [curve for group in group_runs(opened) for curve in group_curves(group)]


def group_curves(group: Group) -> list[Curve]:
    """Read the curves of a group's runs."""
    return [
        curve for name, run in group.runs.items() for curve in run_curves(run, name, group.name)
    ]


def run_curves(run: Run, name: str = "", group: str = "") -> list[Curve]:
    """Read one run's curves from its metrics alone. The name and the group only label them."""
    behaviors = run.metrics.items()
    curves = (_curve(run, name, group, behavior, metrics) for behavior, metrics in behaviors)
    return [curve for curve in curves if curve.steps.size]


def pooled_percentiles(curves: Sequence[Curve]) -> dict[int, Line]:
    """Estimate the percentiles of all the curves' episodes together, against steps.

    Percentiles cannot be averaged, so each point is first spread back into a distribution.
    """
    steps = np.concatenate([curve.steps for curve in curves])
    episodes = np.concatenate([curve.episodes for curve in curves])
    points = np.hstack([[curve.percentiles[rank] for rank in PERCENTILES] for curve in curves]).T
    samples = np.array([np.interp(_RANKS, PERCENTILES, point) for point in points])
    bins = bin_numbers(steps, _BAND_BINS)
    windows = [abs(bins - index) <= 1 for index in range(bins.max() + 1)]
    pooled = [
        np.percentile(
            samples[window].ravel(),
            PERCENTILES,
            weights=episodes[window].repeat(len(_RANKS)),
            method="inverted_cdf",
        )
        for window in windows
    ]
    x = np.bincount(bins, steps * episodes) / np.bincount(bins, episodes)
    return {rank: Line(x, y) for rank, y in zip(PERCENTILES, np.transpose(pooled), strict=True)}


def _curve(run: Run, name: str, group: str, behavior: str, metrics: BehaviorMetrics) -> Curve:
    rows = [
        (row.step, row.seconds, row.episodes, row.mean, *map(row.percentiles.get, PERCENTILES))
        for row in metrics.rewards
        if row.step > 0 and row.episodes > 0
    ]
    table = np.array(rows, float).reshape(-1, 4 + len(PERCENTILES))
    steps, seconds, episodes, reward, *ranks = table[np.isfinite(table).all(axis=1)].T
    curve = Curve(
        run=name,
        group=group,
        behavior=behavior,
        steps=steps.astype(np.int64),
        seconds=seconds,
        episodes=episodes.astype(np.int64),
        reward=reward,
        percentiles=dict(zip(PERCENTILES, ranks, strict=True)),
        lessons=metrics.lessons,
        scalars=metrics.scalars,
        folder=behavior_folder(run.path, behavior),
    )
    return replace(curve, success=_success_curve(curve, metrics))


def _success_curve(curve: Curve, metrics: BehaviorMetrics) -> Curve | None:
    """Make the curve of the `success` that the behavior had last."""
    rows = [(row, row.success) for row in metrics.rewards if row.success and row.step > 0]
    if not rows:
        return None
    aim = rows[-1][1].aim
    table = [(row.step, row.seconds, own.episodes, own.mean) for row, own in rows if own.aim == aim]
    steps, seconds, episodes, means = np.transpose(table)
    return replace(
        curve,
        steps=steps,
        seconds=seconds,
        episodes=episodes,
        reward=means,
        percentiles={},
        aim=aim,
    )


def plot_curves(*runs: Run | str | Path, tag: str | None = None) -> "Figure":
    """Plot each behavior's reward, or the scalar `tag`. Seeds of one setup share a color."""
    require_package("matplotlib", "plot")
    from matplotlib import pyplot

    curves = [curve for curve in load_curves(*runs) if tag is None or tag in curve.scalars]
    if not curves:
        raise ModelError(f"These runs have no {tag or 'finished episode'} to plot.")
    behaviors = list(dict.fromkeys(curve.behavior for curve in curves))
    groups = list(dict.fromkeys(curve.group for curve in curves))
    size = 5.5 * len(behaviors), 3.5
    figure, row = pyplot.subplots(1, len(behaviors), figsize=size, squeeze=False, layout="tight")
    for axes, behavior in zip(row[0], behaviors, strict=True):
        for number, group in enumerate(groups):
            lines = [_line(c, tag) for c in curves if (c.behavior, c.group) == (behavior, group)]
            color, average = f"C{number}", across_seeds(lines) if lines else None
            for line in lines:
                style = {"alpha": 0.3, "linewidth": 0.8} if average else {"label": group}
                axes.plot(line.x, line.y, color=color, **style)
            if average:
                mean, band = average
                axes.plot(mean.x, mean.y, color=color, label=group)
                axes.fill_between(*band, color=color, alpha=0.15, linewidth=0)
        axes.set(title=behavior, xlabel="Steps", ylabel=tag or "Mean reward")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    return figure


def _line(curve: Curve, tag: str | None) -> Line:
    return curve.scalar(tag) if tag else smoothed(curve.steps, curve.reward, curve.episodes)
