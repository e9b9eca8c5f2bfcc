"""Curriculum learning: each environment parameter's lesson, from the episodes' results.

A gate is a lesson's `completion_criteria`. Its `reward` leaves out group rewards.

A range (automatic domain randomization; Akkaya et al., 2019) is a curriculum of evenly spaced
lessons, so resuming and ranking need nothing else for it.
"""

import itertools
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from trainers.envs.base import Statistic
from trainers.episodes import Episode
from trainers.errors import ModelError
from trainers.events import Gate, LessonChanged
from trainers.runs.checkpoints import Json
from trainers.settings.behavior import Success
from trainers.settings.parameters import (
    EVERY_BEHAVIOR,
    CompletionCriteria,
    Constant,
    Lesson,
    MultiRangeUniform,
    Parameter,
    ParameterRange,
    Sampler,
)
from trainers.training.gates import (
    LessonResults,
    SuccessGate,
    UnseenNames,
    UpdatedMeasures,
    episodes_needed,
    measure_name,
)

logger = logging.getLogger(__name__)

SMOOTHING = 0.75  # the weight of the newest reading
STATE_VERSION = 1

# How a range moves.
MAX_STRIDE = 4  # lessons in one advance
QUICK_WINDOWS = 2  # a lesson passed within this many windows of episodes doubles the stride
PATIENT_WINDOWS = 6  # a new lesson gets this many before it can be given up
# A range steps back if fewer episodes than this reach the target. Its easier values alone give 1/4.
COLLAPSED_SHARE = 1 / 3
NARROW_INTERVALS, NARROW_WIDTH = 150, 0.02  # together 3 times as long as the easier values


class LessonAdvance(NamedTuple):
    """One parameter's move to another lesson, and what the game must be told."""

    event: LessonChanged
    parameters: dict[str, Sampler]
    reset: bool


@dataclass
class _ParameterGroup:
    """Parameters that have the same gates, and so move together."""

    gates: tuple[CompletionCriteria, ...]  # one fewer than the lessons
    parameters: list[str]
    lesson: int
    is_range: bool
    reading: float | None = None  # the latest value compared with the threshold
    stride: int = 1  # the lessons that its latest advance covered

    @property
    def gate(self) -> CompletionCriteria | None:
        return self.gates[self.lesson] if self.lesson < len(self.gates) else None

    @property
    def gate_behind(self) -> CompletionCriteria | None:
        """The gate that led to this lesson, if it can be gone back through."""
        gate = self.gates[self.lesson - 1] if self.lesson else None
        return gate if gate and (self.is_range or gate.step_back_threshold is not None) else None


class _Move(NamedTuple):
    group: _ParameterGroup
    gate: CompletionCriteria
    lesson: int
    explanation: str


class Curriculum:
    """Decides each parameter's lesson from the results of the lesson that it is in.

    `stage` counts lesson changes. An episode is stamped with the stage at which it began, which
    keeps the episodes of one lesson out of the next one's window.
    """

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        seed: int,
        lesson: int | None = None,
        success_for: Callable[[str], Success | None] = lambda _: None,
    ) -> None:
        """Start every parameter at `lesson`, or at its last if it has fewer."""
        self.stage = 0
        self._first_lesson = lesson
        self._lessons = _seeded(parameters, seed)
        self._groups = _group_by_gates(parameters, lesson or 0, success_for)
        gates = [gate for group in self._groups for gate in group.gates]
        self._gated = {gate.behavior for gate in gates}
        self._results, self._unseen = LessonResults(gates, self.lesson_start), UnseenNames(gates)
        self._starts: dict[str, int] = {}
        self._refresh_movable()
        last = max((len(group.gates) for group in self._groups), default=0)
        if lesson is not None and lesson > last:
            logger.warning("There is no lesson %d, so the last one, %d, is used.", lesson, last)

    def parameters(self) -> dict[str, Sampler]:
        """Return every parameter's value in its current lesson."""
        return {
            name: self._lessons[name][group.lesson].value for name, group in self._by_parameter()
        }

    def training_parameters(self) -> dict[str, Sampler]:
        """Return the same, with easier values mixed into each range."""
        return {name: self._mixed(name, group) for name, group in self._by_parameter()}

    def lesson_start(self, behavior: str) -> int:
        """Return the stage at which this behavior's current lesson began.

        If no gate names the behavior, any lesson may have changed its task.
        """
        if behavior not in self._gated:
            return max(self._starts.values(), default=0)
        return max(self._starts.get(behavior, 0), self._starts.get(EVERY_BEHAVIOR, 0))

    def observe(
        self,
        episodes: Sequence[Episode],
        statistics: Sequence[Statistic],
        progress: Mapping[str, float],
        ratings: Mapping[str, float] | None = None,
        ended: Iterable[Episode] | None = None,
    ) -> Sequence[LessonAdvance]:
        """Take one poll's results, and move each parameter at most once.

        `progress` is step / max_steps for each behavior that is training; `ratings` is ELO.
        `episodes` count towards the gates. `ended` are those that ended in this poll, and so came
        with its statistics. By default they are the same.
        """
        self._results.current = {"progress": progress, "elo": ratings or {}}
        if not self._movable:
            return ()
        self._unseen.check(episodes, statistics, self._results.current)
        updated = self._results.record(episodes, statistics, episodes if ended is None else ended)
        moves = [
            move
            for group in self._movable
            if (move := self._forward(group, updated) or self._back(group, updated))
        ]
        if not moves:
            return ()
        advances = []
        for group, gate, lesson, explanation in moves:
            group.lesson = lesson
            self._begin_lesson(gate.behavior)
            if group.gate and group.gate.behavior != gate.behavior:
                self._begin_lesson(group.gate.behavior)
            for name in group.parameters:
                event = LessonChanged(name, lesson, gate.behavior, explanation)
                values = {name: self._mixed(name, group)}
                advances.append(LessonAdvance(event, values, gate.require_reset))
        self._refresh_movable()
        return advances

    def gates(self) -> Sequence[Gate]:
        """Return where each parameter stands."""
        return [self._describe(name, group) for name, group in self._by_parameter()]

    def state(self) -> Json:
        """Return all that `restore` needs, as JSON."""
        return {
            "version": STATE_VERSION,
            "stage": self.stage,
            "first_lesson": self._first_lesson,
            "starts": dict(self._starts),
            "lessons": {name: group.lesson for name, group in self._by_parameter()},
            "parameters": {
                name: {
                    "name": self._lessons[name][group.lesson].name,
                    "value": _lesson_value(self._lessons[name][group.lesson]),
                    "measure": _measure_settings(group.gate),
                    "reading": group.reading,
                    # By these two, the checkpoints of different lessons are ranked.
                    "behaviors": sorted({gate.behavior for gate in group.gates}),
                    "lessons": [_lesson_value(lesson) for lesson in self._lessons[name]],
                }
                for name, group in self._by_parameter()
            },
            "windows": self._results.state(),
        }

    def restore(self, state: Json) -> None:
        """Go on from a saved state, whose curriculum may since have been edited.

        A first lesson other than the one that the saved run was given wins over the saved lessons.
        """
        if state["version"] > STATE_VERSION:
            raise ModelError("This run's lessons were saved by a newer Brainyard. Please upgrade.")
        self.stage, self._starts = state["stage"], dict(state["starts"])
        self._results.restore(state["windows"])
        if self._first_lesson in (None, state["first_lesson"]):
            self._first_lesson = state["first_lesson"]
            for group in self._groups:
                self._find_lesson(group, state)
        changed = set()
        for name, group in self._by_parameter():
            was = state["parameters"].get(name, {})
            if was.get("measure") == _measure_settings(group.gate):
                group.reading = was.get("reading")
            if group.gates and was.get("value") != _lesson_value(self._lessons[name][group.lesson]):
                changed.add(_gate_behavior(group))
        for behavior in sorted(changed):
            self._begin_lesson(behavior)
        current = {
            name: _lesson_value(self._lessons[name][group.lesson])
            for name, group in self._by_parameter()
        }
        if not changed and current != {n: was["value"] for n, was in state["parameters"].items()}:
            self.stage += 1  # no lesson begins, but what an ensemble knows of the game is outdated
        self._refresh_movable()

    def go_to(self, lessons: Mapping[str, int]) -> None:
        """Move these parameters to lessons given by number."""
        for name, group in self._by_parameter():
            group.lesson = min(lessons.get(name, group.lesson), len(group.gates))
        self._refresh_movable()

    def _by_parameter(self) -> Iterator[tuple[str, _ParameterGroup]]:
        groups = {name: group for group in self._groups for name in group.parameters}
        return ((name, groups[name]) for name in self._lessons)

    def _refresh_movable(self) -> None:
        """List the groups that `observe` must look at."""
        self._movable = [group for group in self._groups if group.gate or group.gate_behind]

    def _mixed(self, name: str, group: _ParameterGroup) -> Sampler:
        easy, value = self._lessons[name][0].value, self._lessons[name][group.lesson].value
        if group.is_range and isinstance(easy, Constant) and isinstance(value, Constant):
            return _with_easier_values(easy.value, value)
        return value

    def _passes(
        self,
        group: _ParameterGroup,
        gate: CompletionCriteria,
        updated: UpdatedMeasures,
    ) -> bool:
        """Take a reading, if there is anything new to read, and compare it with the threshold."""
        if gate.reads_one_value:
            group.reading = self._results.measure(gate)
            if group.reading is None or group.reading <= gate.threshold:
                return False
            return self._results.count(gate) >= episodes_needed(gate)
        if not self._results.has_new_reading(gate, updated):
            return False
        value = self._results.measure(gate)
        if value is None:
            return False
        if gate.signal_smoothing and group.reading is not None:
            value = group.reading + SMOOTHING * (value - group.reading)
        group.reading = value
        return gate.sign * value > gate.sign * gate.threshold

    def _forward(self, group: _ParameterGroup, updated: UpdatedMeasures) -> _Move | None:
        gate = group.gate
        if not gate or not self._passes(group, gate, updated):
            return None
        if group.is_range:
            group.stride = _next_stride(group.stride, self._results.windows_played(gate))
        what = self._results.describe(gate)
        if gate.confidence is not None:
            what = f"{gate.confidence * 100:g}% lower bound of the {what}"
        if gate.signal_smoothing and not gate.reads_one_value:
            what = f"smoothed {what}"
        side = "above" if gate.sign > 0 else "below"
        explanation = f"The {what} is {group.reading:.4g}, {side} {gate.threshold:g}."
        return _Move(group, gate, min(group.lesson + group.stride, len(group.gates)), explanation)

    def _back(self, group: _ParameterGroup, updated: UpdatedMeasures) -> _Move | None:
        gate = group.gate_behind
        if not gate or not self._results.has_new_reading(gate, updated):
            return None
        windows = [
            values for each in self._results.windows_of(gate) if (values := each.values(gate))
        ]
        terms = len(windows) if gate.measure == "reward" else 1  # as `measure` sums them
        mean = terms * fmean(map(fmean, windows))
        limit = gate.threshold if gate.step_back_threshold is None else gate.step_back_threshold
        if gate.sign * mean >= gate.sign * limit:
            return None
        leads = [gate.sign * (value - limit) for values in windows for value in values]
        if group.is_range and not _has_collapsed(leads, self._results.windows_played(gate)):
            return None
        group.stride, side = 1, "below" if gate.sign > 0 else "above"
        explanation = f"The {self._results.describe(gate)} is {mean:.4g}, {side} {limit:g}."
        return _Move(group, gate, group.lesson - 1, explanation)

    def _begin_lesson(self, behavior: str) -> None:
        """Forget what this behavior has shown so far, since its task has changed."""
        self.stage += 1
        self._starts[behavior] = self.stage
        self._results.clear(behavior)
        for group in self._groups:
            gated = group.gate.behavior if group.gate else EVERY_BEHAVIOR
            if behavior == gated or EVERY_BEHAVIOR in (behavior, gated):
                group.reading = None

    def _find_lesson(self, group: _ParameterGroup, state: Json) -> None:
        """Go to the saved lesson: by its name if that is unique, or else by its number.

        A range goes to the value nearest to the saved one, as its ends may have been edited.
        """
        found = []
        for name in state["lessons"].keys() & group.parameters:
            names = [lesson.name for lesson in self._lessons[name]]
            saved, value = (state["parameters"][name][key] for key in ("name", "value"))
            if group.is_range and (was := value.get("value")) is not None:
                gaps = [abs(_lesson_value(lesson)["value"] - was) for lesson in self._lessons[name]]
                found.append(gaps.index(min(gaps)))
            elif names.count(saved) == 1:
                found.append(names.index(saved))
            else:
                found.append(min(state["lessons"][name], len(group.gates)))
        group.lesson = min(found, default=group.lesson)

    def _describe(self, name: str, group: _ParameterGroup) -> Gate:
        gate, lessons = group.gate, self._lessons[name]
        place = (name, group.lesson, len(lessons), lessons[group.lesson].name)
        if gate is None:
            return Gate(
                *place, _gate_behavior(group) if group.gates else None, None, None, None, 0, 0
            )
        value = self._results.measure(gate) if group.reading is None else group.reading
        counts = (self._results.count(gate), episodes_needed(gate))
        return Gate(*place, gate.behavior, measure_name(gate), value, gate.threshold, *counts)


def _with_easier_values(easy: float, current: Constant) -> Sampler:
    """Return a sampler that draws a quarter of its values from all easier ones.

    The rest are within 2% of the way from `current` to `easy`. Unity picks an interval by its
    length and has no weights, so the narrow one is repeated.
    """
    near = current.value + NARROW_WIDTH * (easy - current.value)
    if near == current.value:
        return current
    wide, narrow = ((min(end, current.value), max(end, current.value)) for end in (easy, near))
    return MultiRangeUniform(intervals=(wide, *[narrow] * NARROW_INTERVALS), seed=current.seed)


def _next_stride(stride: int, windows: float) -> int:
    """Return how many lessons to advance, given how many windows of episodes this one took."""
    return min(2 * stride, MAX_STRIDE) if windows <= QUICK_WINDOWS else 1


def _has_collapsed(leads: Collection[float], windows: float) -> bool:
    """Return whether to step back, from the values' leads over the target. It needs no unit."""
    reached = sum(lead > 0 for lead in leads)
    return windows >= PATIENT_WINDOWS and reached < COLLAPSED_SHARE * len(leads)


def _seeded(parameters: Mapping[str, Parameter], seed: int) -> dict[str, list[Lesson]]:
    """Seed each unseeded sampler with the run's seed plus a running index, as an int32."""
    seeds = itertools.count(seed)

    def with_seed(lesson: Lesson) -> Lesson:
        if lesson.value.seed != -1:
            return lesson
        value = lesson.value.model_copy(update={"seed": next(seeds) % 2**31})
        return lesson.model_copy(update={"value": value})

    return {name: list(map(with_seed, each.curriculum)) for name, each in parameters.items()}


def _group_by_gates(
    parameters: Mapping[str, Parameter], lesson: int, success_for: Callable[[str], Success | None]
) -> list[_ParameterGroup]:
    groups: dict[tuple[tuple[CompletionCriteria, ...], bool], list[str]] = {}
    for name, settings in parameters.items():
        gates = [gate for each in settings.curriculum[:-1] if (gate := each.completion_criteria)]
        is_range = isinstance(settings, ParameterRange)
        if is_range and not dict(settings)["statistic"] and (aim := success_for(gates[0].behavior)):
            own = dict(gates[0]) | {"statistic": aim.statistic, "success": aim}
            gates = [SuccessGate.model_validate(own)] * len(gates)
        groups.setdefault((tuple(gates), is_range), []).append(name)
    return [
        _ParameterGroup(gates, names, min(lesson, len(gates)), is_range)
        for (gates, is_range), names in groups.items()
    ]


def _gate_behavior(group: _ParameterGroup) -> str:
    """Return the behavior whose results count in this lesson, or counted in the one before."""
    return (group.gate or group.gates[-1]).behavior


def _lesson_value(lesson: Lesson) -> Json:
    """Return a lesson's value as JSON, to notice an edit."""
    return lesson.value.model_dump(mode="json", exclude={"seed"})


def _measure_settings(gate: CompletionCriteria | None) -> Json | None:
    """Describe what a gate's readings are of, to notice an edit."""
    keys = {"behavior", "measure", "statistic", "confidence"}
    return gate.model_dump(include=keys) if gate else None
