"""The training loop, which joins the game, the behaviors, the curriculum and the run folder."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from trainers.envs.base import GameClosed
from trainers.errors import OutputError
from trainers.events import Episode, Event, Finished, Observer, Played, Updated
from trainers.rollout.collector import Collector
from trainers.rollout.results import CollectResult, NewBehavior
from trainers.runs.checkpoints import Checkpoint
from trainers.runs.folder import RunFolder
from trainers.settings.run import RunSettings
from trainers.stop import StopRequest
from trainers.training.curriculum import Curriculum
from trainers.training.factory import TrainerFactory
from trainers.training.learner import Learner

logger = logging.getLogger(__name__)


class Hook(Protocol):
    """Work that runs inside the training loop, and may have events to report."""

    def after_step(self, collected: CollectResult) -> Iterator[Event]:
        """Run after each step of the loop. This comes many times a second."""

    def before_end(self) -> Iterator[Event]:
        """Run once, after the last checkpoint."""


class Controller:
    """Trains until every behavior is done or a stop is requested, and saves whatever happens."""

    def __init__(
        self,
        settings: RunSettings,
        collector: Collector,
        factory: TrainerFactory,
        curriculum: Curriculum,
        folder: RunFolder,
        emit: Observer,
        checkpoint: Callable[[], Checkpoint],
        hooks: Sequence[Hook] = (),
    ) -> None:
        self._settings, self._collector, self._factory = settings, collector, factory
        self._curriculum, self._folder = curriculum, folder
        self._emit, self._checkpoint, self._hooks = emit, checkpoint, hooks
        self._learners = factory.learners
        self._steps: dict[str, int] = {}
        self._saved_steps: dict[str, int] = {}
        self._requested: set[str] = set()  # behaviors past their interval, until they are saved
        self._saved_at = time.perf_counter()
        self._unsaved = False
        self._idle_since = math.inf
        self._seconds = {"learning": 0.0, "saving": 0.0}

    def run(self, stop: StopRequest) -> None:
        """Run the loop."""
        self._collector.set_parameters(
            self._curriculum.training_parameters(), self._curriculum.stage
        )
        try:
            while not stop.reason and not self._all_done():
                collected = self._collector.collect()
                self._start_behaviors(collected.new_behaviors)
                self._store(collected)
                episodes = list(collected.finished.values())
                self._report(collected, episodes)
                self._advance_lessons(collected, episodes)
                self._learn()
                for hook in self._hooks:
                    self._emit_all(hook.after_step(collected))
                if self._checkpoint_due():
                    self._save_or_warn()
        except GameClosed as closed:
            stop.request(str(closed) or "the game was closed")
        except BaseException:
            if self._unsaved:
                self._save_or_warn()
            raise
        finally:
            self._collector.report_bad_values()
        if self._unsaved:
            self._save()
        for hook in self._hooks:
            self._emit_all(hook.before_end())
        complete = bool(self._learners) and not self._training() and not self._factory.awaited()
        ending = "every behavior reached max_steps" if complete else "no behavior is left to train"
        self._emit(Finished(ending if complete else stop.reason or ending, complete))

    def _emit_all(self, events: Iterable[Event]) -> None:
        for event in events:
            self._emit(event)

    def _start_behaviors(self, new_behaviors: Sequence[NewBehavior]) -> None:
        for event, policy, trajectory_spec in (
            self._factory.start(new_behaviors) if new_behaviors else ()
        ):
            self._collector.add_behavior(event.behavior, event.spec, policy, trajectory_spec)
            self._steps[event.behavior] = self._saved_steps[event.behavior] = event.step
            self._unsaved |= trajectory_spec is not None and event.step == 0
            self._emit(event)

    def _store(self, collected: CollectResult) -> None:
        for trajectory in collected.trajectories:
            learner = self._learners[trajectory.origin.behavior.name]
            if not learner.done:
                learner.add(trajectory)
                self._steps[learner.behavior], self._unsaved = learner.step, True
                if learner.done:
                    self._collector.stop_storing(learner.behavior)
        for key, episode in list(collected.finished.items()):
            if (scored := self._learners.get(episode.behavior)) and scored.teacher_acts:
                del collected.finished[key]  # it says nothing of the network's own skill
            elif scored:
                scored.score(episode, self._curriculum.lesson_start(episode.behavior))

    def _report(self, collected: CollectResult, episodes: Sequence[Episode]) -> None:
        seconds, gates = {**self._collector.seconds, **self._seconds}, self._curriculum.gates
        steps = dict(self._steps)
        self._emit(Played(steps, episodes, collected.statistics, seconds, gates, collected.ratings))

    def _advance_lessons(self, collected: CollectResult, episodes: Sequence[Episode]) -> None:
        progress = {name: learner.progress for name, learner in self._learners.items()}
        advances = self._curriculum.observe(
            episodes, collected.statistics, progress, collected.ratings
        )
        for advance in advances:
            self._collector.set_parameters(advance.parameters, self._curriculum.stage)
            self._unsaved = True
            self._emit(advance.event)
        if any(advance.reset for advance in advances):
            self._collector.reset()

    def _learn(self) -> None:
        for behavior, learner in self._learners.items():
            with self._timed("learning"):
                reports = learner.learn()
                if learner.has_new_policy:
                    self._collector.set_policy(behavior, learner.policy())
            self._emit_all(reports)

    def _training(self) -> bool:
        return not all(learner.done for learner in self._learners.values())

    def _all_done(self) -> bool:
        """Return whether to end. A behavior that may yet appear gets `timeout_wait` to do so."""
        if not self._steps or self._training():
            self._idle_since = math.inf
            return False
        if self._learners and not self._factory.awaited():
            return True
        self._idle_since = min(self._idle_since, time.monotonic())
        return time.monotonic() - self._idle_since > self._settings.env_settings.timeout_wait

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
        reports: list[Updated] = []
        # Whatever a running update raises, the others are waited for and the run is saved.
        with contextlib.ExitStack() as afterwards:
            afterwards.callback(self._commit, reports)
            for learner in self._learners.values():
                afterwards.callback(self._finish_update, learner, reports)

    def _finish_update(self, learner: Learner, reports: list[Updated]) -> None:
        with self._timed("learning"):
            reports += learner.finish_update()

    def _commit(self, reports: Sequence[Updated]) -> None:
        self._requested |= self._past_interval()
        self._saved_at, self._saved_steps = time.perf_counter(), dict(self._steps)
        try:
            with self._timed("saving"):
                checkpoint = self._checkpoint()
                keep = {name: one.settings.keep_checkpoints for name, one in self._learners.items()}
                saved = self._folder.save(self._with_retention_flags(checkpoint), keep)
            self._unsaved, self._requested = False, set()
        finally:  # only now, as a callback that fails must not cost the save
            self._emit_all(reports)
        self._emit(saved)

    def _with_retention_flags(self, checkpoint: Checkpoint) -> Checkpoint:
        """Add to each learner's state what decides whether the checkpoint is kept for it."""
        marked = {
            name: replace(
                checkpoint.brains[name],
                requested=name in self._requested,
                rated=learner.settings.self_play is not None,
            )
            for name, learner in self._learners.items()
            if name in checkpoint.brains
        }
        return replace(checkpoint, brains={**checkpoint.brains, **marked})

    @contextlib.contextmanager
    def _timed(self, section: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[section] += time.perf_counter() - started
