"""One brain's part of the report: its scores, what they show, and its charts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean

from trainers.arrays import Array
from trainers.report.chart import Axis, Chart, reward_axis, step_axis, time_axis
from trainers.report.curves import Curve
from trainers.report.estimates import (
    Band,
    Estimate,
    across_seeds,
    estimate,
    lead,
    pooled_percentiles,
    smoothed,
)
from trainers.runs.console.wording import figure

_SAME_LENGTH = 0.9  # runs count as equally long if the shortest has this share of the longest


@dataclass(frozen=True)
class Entry:
    """One group's curves of one brain."""

    name: str
    color: int
    curves: Sequence[Curve]

    @property
    def final(self) -> Estimate:
        """Estimate the reward at the end."""
        return estimate([curve.final for curve in self.curves])

    @property
    def overall(self) -> Estimate:
        """Estimate the reward over the whole of training."""
        return estimate([curve.overall for curve in self.curves])

    @property
    def steps(self) -> float:
        """Give a run's mean length in steps."""
        return fmean(curve.steps[-1] for curve in self.curves)

    @property
    def seconds(self) -> float:
        """Give a run's mean length in seconds."""
        return fmean(curve.seconds[-1] for curve in self.curves)


@dataclass(frozen=True)
class Section:
    """Every group's curves of one brain."""

    behavior: str
    entries: Sequence[Entry]

    @property
    def curves(self) -> list[Curve]:
        """List the curves of all the groups."""
        return [curve for entry in self.entries for curve in entry.curves]

    def findings(self) -> list[str]:
        """Say which group leads the next best, and whether chance could explain it."""
        if len(self.entries) < 2:
            return []
        return [
            self._finding("At the end", attrgetter("final")),
            self._finding("Over all of training", attrgetter("overall")),
        ]

    def cautions(self) -> list[str]:
        """Say what makes the scores unfair to compare."""
        lengths = [curve.steps[-1] for curve in self.curves]
        lessons = [{row.parameter: row.lesson for row in curve.lessons} for curve in self.curves]
        cautions = []
        if min(lengths) < _SAME_LENGTH * max(lengths):
            cautions.append(
                f"These runs are from {min(lengths):,} to {max(lengths):,} steps long, "
                "and each is scored on its own length."
            )
        if any(reached != lessons[0] for reached in lessons):
            cautions.append("These runs ended in different lessons, and an easy one may pay more.")
        return cautions

    def reward_charts(self) -> list[Chart]:
        """Chart the mean reward against steps and against time."""
        return [
            self._reward_chart("Reward against steps", step_axis, "steps", "step"),
            self._reward_chart("Reward against wall time", time_axis, "seconds", "seconds"),
        ]

    def spread_charts(self) -> list[Chart]:
        """Chart each group's percentiles of episode reward, on shared axes."""
        spreads = [pooled_percentiles(entry.curves) for entry in self.entries]
        x = step_axis(max(curve.steps[-1] for curve in self.curves))
        y = reward_axis([line for spread in spreads for line in spread.values()])
        charts = []
        for entry, spread in zip(self.entries, spreads, strict=True):
            chart = Chart(entry.name, x, y)
            for low, high in ((5, 95), (25, 75)):
                band = Band(spread[low].x, spread[low].y, spread[high].y)
                chart.add_band(band, entry.color, f"Percentiles {low} to {high}")
            chart.add_line(spread[50], "mean", entry.color, "Median")
            charts.append(chart)
        return charts

    def _finding(self, when: str, score: Callable[[Curve], float]) -> str:
        scores = {entry.name: list(map(score, entry.curves)) for entry in self.entries}
        best, second, *_ = sorted(scores, key=lambda name: -fmean(scores[name]))
        gap, margin = lead(scores[best], scores[second])
        if figure(fmean(scores[best])) == figure(fmean(scores[second])):
            return f"{when}, {best} and {second} are level."
        ahead = f"{when}, {best} leads {second} by {figure(gap)}"
        if margin is None:
            return f"{ahead}. It takes two seeds of each to tell that from chance."
        verdict = "more than chance explains" if gap > margin else "which could be chance"
        return f"{ahead} ± {figure(margin)}, {verdict}."

    def _reward_chart(
        self, title: str, axis: Callable[[float], Axis], of_curve: str, of_lesson: str
    ) -> Chart:
        along: Callable[[Curve], Array] = attrgetter(of_curve)
        lines = {each: smoothed(along(each), each.reward, each.episodes) for each in self.curves}
        x = axis(max(along(curve).max() for curve in self.curves))
        chart = Chart(title, x, reward_axis(list(lines.values())))
        for entry in self.entries:
            average = across_seeds([lines[curve] for curve in entry.curves])
            for curve in entry.curves:
                chart.add_line(lines[curve], "seed" if average else "mean", entry.color, curve.run)
                for row in curve.lessons:
                    change = f"{curve.run}: {row.parameter} moves to lesson {row.lesson}"
                    chart.add_mark(lines[curve], getattr(row, of_lesson), entry.color, change)
            if average:
                mean, interval = average
                chart.add_band(interval, entry.color, f"{entry.name}: 95% interval")
                chart.add_line(mean, "mean", entry.color, entry.name)
        return chart
