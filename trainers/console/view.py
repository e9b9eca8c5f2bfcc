"""Showing a run: a live table in a terminal, and plain lines in a pipe."""

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

from rich.live import Live
from rich.text import Text

from trainers.console.status import BehaviorStatus, RunStatus
from trainers.console.stream import open_console, printable
from trainers.console.table import ACCENT, StatusTable, time_left, time_shares
from trainers.console.wording import (
    duration,
    episodes,
    figure,
    figure_or_dash,
    gate_progress,
    lesson,
    parameter_value,
)
from trainers.episodes import WINDOW
from trainers.events import (
    BrainStarted,
    Concluded,
    Evaluated,
    Event,
    Finished,
    LessonChanged,
    Played,
    Saved,
    Updated,
)
from trainers.settings.auto import describe_choices
from trainers.settings.run import RunSettings
from trainers.settings.span import Span

if TYPE_CHECKING:
    from trainers.summaries import BrainLog

_REFRESH_SECONDS = 0.5
# Lines in a pipe come after a tenth of the time so far, within these bounds.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 5.0, 60.0


class _Logs(Protocol):
    """The part of a callback's `Control` from which `--columns` are read."""

    def log(self, behavior: str) -> "BrainLog": ...


class ConsoleView:
    """Shows a run on standard output. It is a callback, and no write of its own can fail."""

    def __init__(
        self,
        settings: RunSettings,
        *,
        play_command: str | None = None,
        resume_command: str | None = None,
        longer_command: str | None = None,  # resumes a run that has reached `max_steps`
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._clock = settings, clock
        self._play_command, self._resume_command = play_command, resume_command
        self._longer_command = longer_command or resume_command
        self._console = open_console(sys.stdout)
        self._status = RunStatus(settings)
        self._live: Live | None = None
        if sys.stdout.isatty() and self._console.is_interactive:
            self._live = Live(
                StatusTable(self._status),
                console=self._console,
                auto_refresh=False,
                redirect_stderr=sys.stderr.isatty(),
            )
        self._drawing, self._over = threading.RLock(), threading.Event()
        self._ticker = threading.Thread(target=self._keep_time, name="console", daemon=True)
        self._refresh_due, self._lines_due = 0.0, _SHORTEST_PAUSE
        self._reward_shown: set[str] = set()
        self._hinted = False
        self._models: dict[str, Path] = {}
        self.saved = False
        self._verdicts: list[Concluded] = []
        self._announced: tuple[int, str] | None = None  # the lesson change last printed, and why

    def __enter__(self) -> Self:
        if self._live:
            self._ticker.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._drawing:
            self._end(None)
        if self._live:
            self._ticker.join()

    def __call__(self, event: Event, control: _Logs | None = None) -> None:
        """Take in an event, and redraw if it is time to."""
        with self._drawing:
            if isinstance(event, BrainStarted) and event.settings and control:
                self._status.latest[event.behavior] = control.log(event.behavior).latest
            self._take(event)

    def _keep_time(self) -> None:
        """Keep the table's clock moving while the loop waits, as it does for an update."""
        while not self._over.wait(_REFRESH_SECONDS):
            with self._drawing:
                if self._live and self._live.is_started and self._clock() > self._refresh_due:
                    self._status.wait(self._clock())
                    self._live.refresh()

    def _take(self, event: Event) -> None:
        match event:
            case Played() if self._status.behaviors:  # the clocks start with the first behavior
                self._status.play(event)
                if (now := self._clock()) >= self._refresh_due:
                    self._refresh(now)
            case BrainStarted():
                self._introduce(event)
            case Updated():
                self._status.behaviors[event.behavior].note_update(self._clock())
            case LessonChanged():
                self._announce(event)
            case Evaluated():
                self._print(_evaluation_line(event), prose=True)
            case Concluded():
                self._verdicts.append(event)
            case Saved():
                self.saved = True
                self._models |= event.models
            case Finished():
                self._end(event)

    def _print(self, *parts: str | tuple[str, str], prose: bool = False) -> None:
        """Print a line. Only prose in a terminal is wrapped, so paths and commands copy whole."""
        self._console.print(Text.assemble(*parts), soft_wrap=not (prose and self._live))

    def _introduce(self, event: BrainStarted) -> None:
        inference = self._settings.checkpoint_settings.inference
        if not self._status.behaviors:
            run, env = self._settings.checkpoint_settings.run_id, self._settings.env_settings
            seed = f", seed {env.seed}" if env.seed >= 0 else ""
            self._print(
                ("Playing" if inference else "Training", f"bold {ACCENT}"),
                f" (run ID {printable(run)}{seed})",
            )
        self._status.start(event, self._clock())
        role = "" if inference else f"  {_describe_training(event)}"
        self._print("\n", (printable(event.behavior), "bold"), (role, "dim"), prose=True)
        observations = ", ".join(map(str, event.spec.observations)) or "none"
        self._print(("  observations  ", "dim"), observations, prose=True)
        self._print(("  actions       ", "dim"), str(event.spec.actions), prose=True)
        if event.device:
            self._print(
                ("  updates on    ", "dim"), event.device.strip("/").replace("CPU:0", "CPU")
            )
        if chosen := describe_choices(dict(event.choices)):
            self._print(("  auto chose    ", "dim"), chosen, prose=True)
        if aim := event.settings and event.settings.success:
            wanted = f"{aim.better} {printable(aim.statistic)}"
            self._print(("  success       ", "dim"), wanted, prose=True)
        self._announced = None
        if self._live:
            self._live.start(refresh=True)
            self._console.show_cursor()  # a killed process could not bring it back

    def _announce(self, event: LessonChanged) -> None:
        if self._announced is None:
            self._print()
        lessons = self._settings.environment_parameters[event.parameter].curriculum
        new = lessons[event.lesson]
        change = printable(
            f"{event.parameter} is now {parameter_value(new.value)}, in lesson "
            f"{lesson(event.lesson, len(lessons))}, named '{new.name}'."
        )
        repeated = (event.lesson, event.explanation) == self._announced  # a shared gate
        why = "" if repeated else f" {printable(event.explanation)}"
        self._print((change, "green"), (why, "dim"), prose=True)
        self._announced = event.lesson, event.explanation

    def _refresh(self, now: float) -> None:
        status = self._status
        status.refresh(now)
        self._refresh_due = now + _REFRESH_SECONDS
        if self._live:
            self._live.refresh()
            return
        due = status.elapsed >= self._lines_due
        for name, behavior in status.behaviors.items():
            if due or (behavior.reward is not None and name not in self._reward_shown):
                self._print(_status_line(behavior, status))
            if behavior.reward is not None:
                self._reward_shown.add(name)
        if due:
            pause = min(max(status.elapsed / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            self._lines_due = status.elapsed + pause
            if not self._hinted and (hint := status.hint):
                self._hinted = True
                for line in f"Time: {time_shares(status)}. {hint}".split("\n"):
                    self._print(printable(line))

    def _end(self, finished: Finished | None) -> None:
        if self._over.is_set():
            return
        self._over.set()
        status = self._status
        if status.behaviors:
            status.refresh(self._clock())
            status.running = False
            if self._live:
                self._live.stop()
            else:
                for behavior in status.behaviors.values():
                    self._print(_status_line(behavior, status))
                if status.shares:
                    self._print(f"Time: {time_shares(status)}")
                self._print()
        if finished:
            word, color = ("Finished", "green") if finished.complete else ("Stopped", "yellow")
            self._print((f"{word}: ", f"bold {color}"), printable(finished.reason), prose=True)
        for each in self._verdicts:
            verdict = f"{printable(each.behavior)}: {each.verdict}. ", "bold"
            self._print("  ", verdict, printable(each.explanation), prose=True)
        if self._settings.checkpoint_settings.inference:
            self._report_rewards()
        elif self.saved:
            self._report_models(complete=finished is not None and finished.complete)

    def _report_rewards(self) -> None:
        for name, behavior in self._status.behaviors.items():
            if behavior.episodes:
                mean = figure(behavior.reward_sum / behavior.episodes)
                result = f"mean reward {mean} over {episodes(behavior.episodes)}"
                if behavior.group_reward is not None:
                    group = figure(behavior.group_reward_sum / behavior.group_episodes)
                    result += f", group reward {group}"
                self._print("  ", (printable(name), "bold"), f": {result}")

    def _report_models(self, complete: bool) -> None:
        for name, path in self._models.items():
            self._print(("  Model   ", "dim"), printable(path))
            if (behavior := self._status.behaviors.get(name)) and (score := _score(behavior)):
                self._print(("  Score   ", "dim"), score, prose=True)
        if not self._resume_command:
            return
        if self._models:
            self._print(("  Play    ", "dim"), (printable(self._play_command), ACCENT))
        command = self._longer_command if complete else self._resume_command
        self._print(("  Resume  ", "dim"), (printable(command), ACCENT))


def _describe_training(event: BrainStarted) -> str:
    if event.settings is None:
        return "plays without learning"
    max_steps = event.settings.max_steps
    if max_steps == "auto":
        return f"trains{f' from step {event.step:,}' * bool(event.step)} until it stops improving"
    if Span.of(event.settings).is_done(event.step):
        text = f"has already reached max_steps ({max_steps:,}); raise it to train further"
    elif event.step:
        text = f"trains from step {event.step:,} to {max_steps:,}"
    else:
        text = f"trains for {max_steps:,} steps"
    if event.step_factor > 1:
        text += f" ({event.step_factor} for each step in the config)"
    return text


def _score(behavior: BehaviorStatus) -> str | None:
    """Say whose episodes the closing figure is of, unless it is an ELO."""
    value = behavior.reward if behavior.success is None else behavior.success
    if value is None or behavior.rating is not None:
        return None
    if behavior.of_exported:
        return f"{figure(value)}, over {episodes(behavior.recent_episodes)} of this model"
    return f"unknown: {figure(value)} is from training. For this model's, use brainyard evaluate."


def _evaluation_line(event: Evaluated) -> str:
    score = figure(event.mean)
    if event.success is not None:
        score = f"a success of {figure(event.success)} and a reward of {score}"
    return (
        f"{printable(event.behavior)} at step {event.step:,} scores {score} in evaluation, "
        f"over {episodes(event.episodes)}."
    )


def _status_line(behavior: BehaviorStatus, status: RunStatus) -> str:
    """Format one behavior's status as a line for a pipe."""
    done = "" if behavior.progress is None else f" ({int(behavior.progress * 100)}%)"
    counted = behavior.recent_episodes
    if behavior.reward is None:
        reward = f"{episodes(counted)} so far" if counted else "no episode counted yet"
    else:
        reward = f"mean reward {figure(behavior.reward)}"
        reward += "" if counted >= WINDOW else f" over {episodes(counted)}"
    parts = [f"step {behavior.step:,}{done}", reward]
    if behavior.aim:
        parts.insert(1, f"{printable(behavior.aim.statistic)} {figure_or_dash(behavior.success)}")
    if (group_reward := behavior.group_reward) is not None:
        parts.append(f"group reward {figure(group_reward)}")
    if behavior.rating is not None:
        parts.append(f"ELO {behavior.rating:.0f}")
    if gate := behavior.gate:
        progress = gate_progress(gate)
        place = f"lesson {lesson(gate.lesson, gate.lesson_count)}"
        parts.append(f"{place} (gate: {progress})" if progress else place)
    for tag, value in behavior.figures.items():
        parts.append(f"{printable(tag)} {figure_or_dash(value)}")
    if behavior.phase:
        parts.append(behavior.phase)
    if behavior.rate is not None:
        parts.append(f"{behavior.rate:,.0f} steps/s")
    when = duration(status.elapsed)
    return f"[{when:>7}] {printable(behavior.name)}: {', '.join(parts)}{time_left(status)}"
