"""The training loop, which joins the game, the behaviors, the curriculum and the run folder."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from trainers.envs.base import GameClosed
from trainers.errors import OutputError
from trainers.events import Event, Finished, Observer, Played, Updated
from trainers.policies.teacher import Teacher
from trainers.rollout.collector import Collector
from trainers.rollout.results import CollectResult
from trainers.runs.checkpoints import Checkpoint
from trainers.runs.folder import RunFolder
from trainers.settings.run import RunSettings
from trainers.stop import StopRequest
from trainers.training.curriculum import Curriculum
from trainers.training.factory import TrainerFactory
from trainers.training.rescoring import Rescoring
from trainers.training.stopping import Stopping

logger = logging.getLogger(__name__)


class Hook(Protocol):
    """Work that runs inside the training loop, and may have events to report."""

    def after_step(self, collected: CollectResult) -> Iterator[Event]:
        """Run after each step of the loop. This comes many times a second."""

    def before_end(self) -> Iterator[Event]:
        """Run once, after the last checkpoint."""


class Controller:
    """Trains until `Stopping` has a reason or a stop is requested, and saves whatever happens."""

    def __init__(
        self,
        settings: RunSettings,
        collector: Collector,
        factory: TrainerFactory,
        curriculum: Curriculum,
        folder: RunFolder,
        emit: Observer,
        checkpoint: Callable[[], Checkpoint],
        rescoring: Rescoring,
        hooks: Sequence[Hook] = (),
    ) -> None:
        self._settings, self._collector, self._factory = settings, collector, factory
        self._curriculum, self._folder = curriculum, folder
        self._emit, self._checkpoint, self._hooks = emit, checkpoint, hooks
        self._learners, self._rescoring = factory.learners, rescoring
        self._steps: dict[str, int] = {}  # of every behavior that has appeared
        self._saved_steps: dict[str, int] = {}
        self._requested: set[str] = set()  # behaviors past their interval, until they are saved
        self._saved_at, self._unsaved = time.perf_counter(), False
        self._seconds = {"learning": 0.0, "saving": 0.0}

    def run(self, stop: StopRequest) -> None:
        """Run the loop."""
        curriculum, reason, stop.saved = self._curriculum, None, False
        stopping = Stopping(self._settings, curriculum.gates, self._factory.awaited)
        self._collector.set_parameters(curriculum.training_parameters(), curriculum.stage)
        try:
            while not (reason or stop.reason):
                self._step()
                if self._steps:
                    reason = stopping.reason([each.progress for each in self._learners.values()])
        except GameClosed as closed:
            stop.request(str(closed))
        except BaseException:
            if self._unsaved:
                self._save_or_warn()
            raise
        finally:
            self._collector.report_bad_values()
        if self._unsaved:
            self._save()
        stop.saved = bool(self._steps)
        for learner in self._learners.values():
            learner.trainer_state.release()  # so that the hooks see the policy that was exported
            if reader := learner.progress.reader:
                reader.warn_if_missing()
        self._rescoring.score_exported()
        for hook in self._hooks:
            self._emit_all(hook.before_end())
        self._emit(Finished(reason or stop.reason or "", complete=stopping.complete))

    def _step(self) -> None:
        collected = self._collect()
        self._store(collected)
        self._count_episodes(collected)
        self._report(collected)
        self._advance_lessons(collected)
        self._learn()
        for name in list(self._rescoring.unchecked):
            if self._learners[name].progress.score is not None:
                self._rescoring.check_earlier_best(name, self._collect)
        for hook in self._hooks:
            self._emit_all(hook.after_step(collected))
        if self._checkpoint_due():
            self._save_or_warn()

    def _collect(self) -> CollectResult:
        collected = self._collector.collect()
        self._start_behaviors(collected)
        return collected

    def _start_behaviors(self, collected: CollectResult) -> None:
        if not collected.new_behaviors:
            return
        for event, policy, trajectory_spec in self._factory.start(collected.new_behaviors):
            self._collector.add_behavior(event.behavior, event.spec, policy, trajectory_spec)
            self._steps[event.behavior] = self._saved_steps[event.behavior] = event.step
            self._unsaved |= trajectory_spec is not None and event.step == 0
            self._rescoring.note_earlier_best(event.behavior)
            self._emit(event)
        self._enter_lessons()

    def _store(self, collected: CollectResult) -> None:
        for trajectory in collected.trajectories:
            learner = self._learners[trajectory.origin.behavior.name]
            if not learner.done:
                learner.add(trajectory)
                self._steps[learner.behavior], self._unsaved = learner.step, True
                if learner.done:
                    self._collector.stop_storing(learner.behavior)

    def _count_episodes(self, collected: CollectResult) -> None:
        for episodes in collected.finished, collected.counted:
            for key in [key for key, each in episodes.items() if each.version == Teacher.version]:
                del episodes[key]  # it says nothing of the network's own skill
        for name, learner in self._learners.items():
            if reader := learner.progress.reader:
                reader.fill_in(collected)
            own = (each for each in collected.counted.values() if each.behavior == name)
            if name in collected.ratings:
                learner.progress.one_sided = name in collected.one_sided
            learner.progress.count(own, collected.ratings.get(name))

    def _report(self, collected: CollectResult) -> None:
        played = Played(
            steps=dict(self._steps),
            episodes=list(collected.finished.values()),
            statistics=collected.statistics,
            seconds={**self._collector.seconds, **self._seconds},
            gates=self._curriculum.gates,
            ratings=collected.ratings,
            counted=list(collected.counted.values()),
            recent={name: each.progress.recent for name, each in self._learners.items()},
            spans={name: each.progress.span for name, each in self._learners.items()},
        )
        self._emit(played)

    def _advance_lessons(self, collected: CollectResult) -> None:
        shares = {name: each.progress.share for name, each in self._learners.items()}
        advances = self._curriculum.observe(
            list(collected.counted.values()),
            collected.statistics,
            shares,
            collected.ratings,
            collected.finished.values(),
        )
        if not advances:
            return
        self._unsaved = True
        self._enter_lessons()
        for advance in advances:
            self._collector.set_parameters(advance.parameters, self._curriculum.stage)
            self._emit(advance.event)
        if any(advance.reset for advance in advances):
            self._collector.reset()

    def _enter_lessons(self) -> None:
        for name, learner in self._learners.items():
            learner.progress.enter_lesson(self._curriculum.lesson_start(name))

    def _learn(self) -> None:
        for behavior, learner in self._learners.items():
            with self._timed("learning"):
                reports = learner.learn()
                if learner.has_new_policy:
                    self._collector.set_policy(behavior, learner.policy())
            self._emit_all(reports)

    def _checkpoint_due(self) -> bool:
        if not self._unsaved:
            return False
        period = self._settings.checkpoint_settings.checkpoint_seconds
        return time.perf_counter() - self._saved_at >= period or bool(self._past_interval())

    def _past_interval(self) -> set[str]:
        """Return the behaviors that passed a `checkpoint_interval` since the last save began."""
        return {
            behavior
            for behavior, learner in self._learners.items()
            if learner.step // (every := learner.settings.checkpoint_interval)
            > self._saved_steps.get(behavior, learner.step) // every
        }

    def _save_or_warn(self) -> None:
        """Save, but let no full disk end a run that may be able to save later."""
        try:
            self._save()
        except OutputError as error:
            logger.error("%s", error)

    def _save(self) -> None:
        """Wait for the running updates, write a checkpoint, and report the updates.

        Each of these happens even if an earlier one raises, and a failing callback costs no save.
        """
        reports: list[Updated] = []
        with contextlib.ExitStack() as in_reverse:
            in_reverse.callback(self._write_checkpoint, reports)
            for learner in self._learners.values():
                in_reverse.callback(self._wait_for, learner.finish_update, reports)

    def _wait_for(self, update: Callable[[], list[Updated]], reports: list[Updated]) -> None:
        with self._timed("learning"):
            reports += update()

    def _write_checkpoint(self, reports: Sequence[Updated]) -> None:
        self._requested |= self._past_interval()
        self._saved_at, self._saved_steps = time.perf_counter(), dict(self._steps)
        try:
            with self._timed("saving"):
                checkpoint = self._checkpoint()
                brains, keep = dict(checkpoint.brains), {}
                for name, learner in self._learners.items():
                    requested, rated = name in self._requested, bool(learner.settings.self_play)
                    brains[name] = replace(brains[name], requested=requested, rated=rated)
                    keep[name] = learner.settings.keep_checkpoints
                saved = self._folder.save(replace(checkpoint, brains=brains), keep)
            self._unsaved, self._requested = False, set()
        finally:
            self._emit_all(reports)
        self._emit(saved)

    def _emit_all(self, events: Iterable[Event]) -> None:
        for event in events:
            self._emit(event)

    @contextlib.contextmanager
    def _timed(self, section: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[section] += time.perf_counter() - started
