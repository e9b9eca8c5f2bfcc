"""The report: one HTML page that has no script and loads nothing, with a section per behavior."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from statistics import fmean

import numpy as np

from trainers.console.wording import figure
from trainers.envs.launch import is_unity
from trainers.errors import ModelError
from trainers.report.comparison import SEED, Group, compare_runs, format_history, group_runs
from trainers.report.curves import Curve, group_curves, pooled_percentiles
from trainers.report.estimates import (
    Band,
    Estimate,
    Line,
    across_seeds,
    estimate,
    smoothed,
    welch_difference,
)
from trainers.report.html import Axis, Chart, render, step_axis, time_axis, value_axis
from trainers.report.listing import Overview, overview
from trainers.runs.metrics import LessonRow, is_from_the_game
from trainers.runs.record.run_json import SHORT_HASH, BehaviorRecord
from trainers.runs.run import load_run

_COLORS = 8  # in `page.css`

_PLUS_MINUS = "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}"
_STEP = attrgetter("step")
_ELO = "Self-play/ELO"
_REWARD_PART = "Reward/"  # begins the name of a statistic that is one part of the reward
_DETAILS = {
    "Evaluation/Success": "Evaluation success",
    "Evaluation/Mean Reward": "Evaluation score",
    "Policy/Entropy": "Entropy",
    "Environment/Episode Length": "Episode length",
}
_MAX_DETAILS = 24
_SAME_LENGTH = 0.9  # runs count as equally long if the shortest has this share of the longest


def render_report(folders: Sequence[Path]) -> tuple[str, list[str]]:
    """Return the page for these runs, and the reason for each one that it leaves out."""
    overviews = {folder: overview(folder) for folder in folders}
    problems = [each.problem for each in overviews.values() if each.problem]
    groups = group_runs(load_run(folder) for folder, each in overviews.items() if not each.problem)
    if not groups:
        raise ModelError(f"No run can be reported on: {'; '.join(problems)}")

    colors = {group.name: index % _COLORS for index, group in enumerate(groups)}
    entries: dict[str, list[GroupCurves]] = {}
    for group in groups:
        curves = group_curves(group)
        for behavior in sorted({curve.behavior for curve in curves}):
            own = [curve for curve in curves if curve.behavior == behavior]
            entries.setdefault(behavior, []).append(
                GroupCurves(group.name, colors[group.name], own)
            )
    differences = compare_runs([next(iter(group.runs.values())) for group in groups])
    differences.pop(SEED, None)
    runs = {
        group.name: {name: overviews[run.path] for name, run in group.runs.items()}
        for group in groups
    }
    page = render(
        "page.html",
        history=format_history,
        runs=runs,
        colors=colors,
        sections=[BehaviorSection(behavior, own) for behavior, own in entries.items()],
        differences=differences,
        repeats=[name for name, own in runs.items() if _share_a_seed(own.values())],
        unverified=[group.name for group in groups if _may_differ_in_game(group)],
        problems=problems,
        diagnoses=_diagnoses(groups),
        short_hash=SHORT_HASH,
    )
    return page, problems


def _share_a_seed(runs: Iterable[Overview]) -> bool:
    seeds = [each.seed for each in runs if each.seed is not None]
    return len(set(seeds)) < len(seeds)


def _may_differ_in_game(group: Group) -> bool:
    """Return whether several runs are pooled on a Unity game that nothing identifies."""
    launch = next(iter(group.runs.values())).record.latest
    identified = launch.git.commit or launch.game.build_sha256 or not is_unity(launch.game.path)
    return len(group.runs) > 1 and not identified


def _diagnoses(groups: Sequence[Group]) -> list[tuple[str, str, BehaviorRecord]]:
    """List each run's behaviors that have a verdict or a finding, as of their latest launch."""
    latest = {
        (name, behavior): own
        for group in groups
        for name, run in group.runs.items()
        for launch in run.record.launches
        for behavior, own in launch.brains.items()
        if own.verdict or own.findings
    }
    return [(*key, own) for key, own in latest.items()]


def _shares(curve: Curve) -> dict[str, Line]:
    """Return each part's signed share of the reward. One that a summary lacks paid nothing."""
    parts = {
        tag: {point.step: point.value for point in points}
        for tag, points in curve.scalars.items()
        if tag.startswith(_REWARD_PART)
    }
    steps = np.array(sorted({step for own in parts.values() for step in own}))
    values = {tag: np.array([own.get(step, 0) for step in steps]) for tag, own in parts.items()}
    whole = np.maximum(sum(map(np.abs, values.values())), np.finfo(float).tiny)
    return {tag: Line(steps, 100 * own / whole) for tag, own in values.items()}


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
    measure: str = "Reward"  # what the curves are of
    sign: int = 1  # -1 if less of that is better

    @property
    def success(self) -> "BehaviorSection | None":
        """The same for the runs that have a `success`, if they all have the same one."""
        aims = {each.success.aim for each in self.curves if each.success}
        if len(aims) != 1 or not (aim := aims.pop()):
            return None
        entries = [
            replace(entry, curves=curves)
            for entry in self.entries
            if (curves := [each.success for each in entry.curves if each.success])
        ]
        return BehaviorSection(self.behavior, entries, aim.statistic, aim.sign)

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
        if _ELO in self._tags():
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
        time = time_axis(max(curve.seconds.max() for curve in curves))
        title = f"{self.measure} against"
        charts = [
            self._draw(Chart(f"{title} steps", self._step_axis(), y), by_step),
            self._draw(Chart(f"{title} wall time", time, y), by_time, attrgetter("seconds")),
        ]
        if _ELO in self._tags() and not curves[0].aim:  # beside the reward, and not the success
            charts.append(self._scalar_chart(_ELO, "ELO against steps"))
        return charts

    def detail_charts(self) -> list[Chart]:
        """Chart evaluation scores, entropy, episode length and the game's own statistics."""
        tags = self._tags() - self.reward_parts.keys()
        shown = [tag for tag in _DETAILS if tag in tags] + sorted(filter(is_from_the_game, tags))
        return [self._scalar_chart(tag, _DETAILS.get(tag, tag)) for tag in shown[:_MAX_DETAILS]]

    @property
    def reward_parts(self) -> dict[str, int]:
        """The statistics that are named as parts of the reward, with their colors."""
        tags = sorted(tag for tag in self._tags() if tag.startswith(_REWARD_PART))
        return {tag: index % _COLORS for index, tag in enumerate(tags)}

    def share_charts(self) -> list[Chart]:
        """Chart each group's parts of the reward, in percent of their sizes added up."""
        steps, charts = self._step_axis(), []
        for entry in self.entries:
            if lines := [item for curve in entry.curves for item in _shares(curve).items()]:
                charts.append(Chart(entry.name, steps, value_axis([line for _, line in lines])))
                for tag, line in lines:
                    charts[-1].add_line(line, "mean", self.reward_parts[tag], tag)
        return charts

    def percentile_charts(self) -> list[Chart]:
        """Chart each group's percentiles of episode reward, on shared axes."""
        percentiles = [pooled_percentiles(entry.curves) for entry in self.entries]
        y = value_axis([line for lines in percentiles for line in lines.values()])
        charts = []
        for entry, lines in zip(self.entries, percentiles, strict=True):
            chart = Chart(entry.name, self._step_axis(), y)
            for low, high in ((5, 95), (25, 75)):
                band = Band(lines[low].x, lines[low].y, lines[high].y)
                chart.add_band(band, entry.color, f"Percentiles {low} to {high}")
            chart.add_line(lines[50], "mean", entry.color, "Median")
            charts.append(chart)
        return charts

    def _tags(self) -> set[str]:
        return {tag for curve in self.curves for tag in curve.scalars}

    def _step_axis(self) -> Axis:
        return step_axis(max(curve.steps[-1] for curve in self.curves))

    def _scalar_chart(self, tag: str, title: str) -> Chart:
        lines = {each: each.scalar(tag) for each in self.curves if tag in each.scalars}
        return self._draw(Chart(title, self._step_axis(), value_axis([*lines.values()])), lines)

    def _compare(self, when: str, score: Callable[[Curve], float]) -> str:
        scores = {e.name: [self.sign * score(each) for each in e.curves] for e in self.entries}
        best, second, *_ = sorted(scores, key=lambda name: -fmean(scores[name]))
        if figure(fmean(scores[best])) == figure(fmean(scores[second])):
            return f"{when}, {best} and {second} are level."
        gap = welch_difference(scores[best], scores[second])
        ahead = f"{when}, {best} leads {second} by {_PLUS_MINUS.join(gap.formatted())}"
        if gap.margin is None:
            return f"{ahead}. It takes two seeds of each to tell that from chance."
        return f"{ahead}, which {'is unlikely to' if gap.mean > gap.margin else 'could'} be chance."

    def _draw(
        self, chart: Chart, lines: Mapping[Curve, Line], when: Callable[[LessonRow], float] = _STEP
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
