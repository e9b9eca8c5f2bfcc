"""One behavior's section of the report: its scores, comparisons and charts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean

from trainers.console.wording import figure
from trainers.report.chart import Chart, step_axis, time_axis, value_axis
from trainers.report.curves import Curve
from trainers.report.estimates import (
    Band,
    Estimate,
    Line,
    across_seeds,
    estimate,
    pooled_percentiles,
    smoothed,
    welch_difference,
)
from trainers.runs.metrics import LessonRow
from trainers.summaries.tags import is_from_the_game

_PLUS_MINUS = "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}"
_ELO = "Self-play/ELO"
_DETAILS = {
    "Evaluation/Mean Reward": "Evaluation score",
    "Policy/Entropy": "Entropy",
    "Environment/Episode Length": "Episode length",
}
_MAX_DETAILS = 24
_SAME_LENGTH = 0.9  # runs count as equally long if the shortest has this share of the longest


@dataclass(frozen=True)
class GroupCurves:
    """One group's curves of one behavior."""

    name: str
    color: int
    curves: Sequence[Curve]

    @property
    def final(self) -> Estimate:
        """The mean final reward."""
        return estimate([curve.final for curve in self.curves])

    @property
    def overall(self) -> Estimate:
        """The mean reward over the whole of training."""
        return estimate([curve.overall for curve in self.curves])

    @property
    def steps(self) -> float:
        """A run's mean length in steps."""
        return fmean(curve.steps[-1] for curve in self.curves)

    @property
    def seconds(self) -> float:
        """A run's mean length in seconds."""
        return fmean(curve.seconds[-1] for curve in self.curves)


@dataclass(frozen=True)
class BehaviorSection:
    """Every group's curves of one behavior."""

    behavior: str
    entries: Sequence[GroupCurves]

    @property
    def curves(self) -> list[Curve]:
        """The curves of all the groups."""
        return [curve for entry in self.entries for curve in entry.curves]

    def comparisons(self) -> list[str]:
        """Say which group leads the next best, and whether chance could explain it."""
        if len(self.entries) < 2:
            return []
        return [
            self._compare("At the end", attrgetter("final")),
            self._compare("Over all of training", attrgetter("overall")),
        ]

    def warnings(self) -> list[str]:
        """List the reasons why the scores may not be comparable."""
        lengths = [curve.steps[-1] for curve in self.curves]
        lessons = [{row.parameter: row.lesson for row in curve.lessons} for curve in self.curves]
        warnings = []
        if min(lengths) < _SAME_LENGTH * max(lengths):
            warnings.append(
                f"These runs are from {min(lengths):,} to {max(lengths):,} steps long, "
                "and each is scored on its own length."
            )
        if any(reached != lessons[0] for reached in lessons):
            warnings.append(
                "These runs ended in different lessons, and an easier one may give more reward."
            )
        if any(_ELO in curve.scalars for curve in self.curves):
            warnings.append(
                "In self-play, reward and ELO are measured against a run's own snapshots, so "
                "neither ranks two runs. Play one against the other with evaluate --against."
            )
        return warnings

    def reward_charts(self) -> list[Chart]:
        """Chart the mean reward against steps and against time, and any ELO against steps."""
        curves = self.curves
        by_step = {each: smoothed(each.steps, each.reward, each.episodes) for each in curves}
        by_time = {each: smoothed(each.seconds, each.reward, each.episodes) for each in curves}
        y = value_axis([*by_step.values(), *by_time.values()])
        steps = step_axis(max(curve.steps[-1] for curve in curves))
        time = time_axis(max(curve.seconds.max() for curve in curves))
        charts = [
            self._draw(Chart("Reward against steps", steps, y), by_step, attrgetter("step")),
            self._draw(Chart("Reward against wall time", time, y), by_time, attrgetter("seconds")),
        ]
        if ratings := {each: each.scalar(_ELO) for each in curves if _ELO in each.scalars}:
            chart = Chart("ELO against steps", steps, value_axis([*ratings.values()]))
            charts.append(self._draw(chart, ratings, attrgetter("step")))
        return charts

    def detail_charts(self) -> list[Chart]:
        """Chart evaluation scores, entropy, episode length and the game's own statistics."""
        tags = {tag for curve in self.curves for tag in curve.scalars}
        shown = [tag for tag in _DETAILS if tag in tags] + sorted(filter(is_from_the_game, tags))
        steps, charts = step_axis(max(curve.steps[-1] for curve in self.curves)), []
        for tag in shown[:_MAX_DETAILS]:
            lines = {each: each.scalar(tag) for each in self.curves if tag in each.scalars}
            chart = Chart(_DETAILS.get(tag, tag), steps, value_axis([*lines.values()]))
            charts.append(self._draw(chart, lines, attrgetter("step")))
        return charts

    def percentile_charts(self) -> list[Chart]:
        """Chart each group's percentiles of episode reward, on shared axes."""
        percentiles = [pooled_percentiles(entry.curves) for entry in self.entries]
        x = step_axis(max(curve.steps[-1] for curve in self.curves))
        y = value_axis([line for lines in percentiles for line in lines.values()])
        charts = []
        for entry, lines in zip(self.entries, percentiles, strict=True):
            chart = Chart(entry.name, x, y)
            for low, high in ((5, 95), (25, 75)):
                band = Band(lines[low].x, lines[low].y, lines[high].y)
                chart.add_band(band, entry.color, f"Percentiles {low} to {high}")
            chart.add_line(lines[50], "mean", entry.color, "Median")
            charts.append(chart)
        return charts

    def _compare(self, when: str, score: Callable[[Curve], float]) -> str:
        scores = {entry.name: list(map(score, entry.curves)) for entry in self.entries}
        best, second, *_ = sorted(scores, key=lambda name: -fmean(scores[name]))
        if figure(fmean(scores[best])) == figure(fmean(scores[second])):
            return f"{when}, {best} and {second} are level."
        gap = welch_difference(scores[best], scores[second])
        ahead = f"{when}, {best} leads {second} by {_PLUS_MINUS.join(gap.formatted())}"
        if gap.margin is None:
            return f"{ahead}. It takes two seeds of each to tell that from chance."
        return f"{ahead}, which {'is unlikely to' if gap.mean > gap.margin else 'could'} be chance."

    def _draw(
        self, chart: Chart, lines: Mapping[Curve, Line], when: Callable[[LessonRow], float]
    ) -> Chart:
        for entry in self.entries:
            drawn = [curve for curve in entry.curves if curve in lines]
            average = across_seeds([lines[curve] for curve in drawn]) if drawn else None
            for curve in drawn:
                chart.add_line(lines[curve], "seed" if average else "mean", entry.color, curve.run)
                for row in curve.lessons:
                    change = f"{curve.run}: {row.parameter} moves to lesson {row.lesson}"
                    chart.add_mark(lines[curve], when(row), entry.color, change)
            if average:
                mean, interval = average
                chart.add_band(interval, entry.color, f"{entry.name}: 95% interval")
                chart.add_line(mean, "mean", entry.color, entry.name)
        return chart
