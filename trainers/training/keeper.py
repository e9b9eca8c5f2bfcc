"""Keeping good models when they happen, between checkpoints. `runs/retention.py` ranks them."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from trainers.events import Event
from trainers.rollout.results import CollectResult
from trainers.runs.checkpoints import Checkpoint, Json, Manifest
from trainers.runs.folder import RunFolder
from trainers.runs.record.recorder import Recorder
from trainers.runs.retention import MIN_EPISODES
from trainers.training.learner import Candidate, Learner

STEP_GROWTH = 1.2  # between the models that are written whatever their score
BEST_SECONDS = 10.0  # the longest that a new best model stays unwritten


@dataclass
class _Watch:
    """The search for one behavior's best model in one lesson, by one measure."""

    task: tuple[int, str]  # the `lesson_start` and `measure` of its progress
    due_step: float = 0
    best: float = -math.inf
    waiting: Candidate | None = None  # for the episodes that began while it acted
    unwritten: Candidate | None = None
    written_at: float = field(default_factory=time.monotonic)


class ModelKeeper:
    """A hook of the training loop, which scores one acting policy after another.

    A policy's score is the behavior's once all episodes that began under it have been counted.
    It is kept if that is the lesson's best so far, or else if no model has been for a while.
    """

    def __init__(
        self,
        learners: Mapping[str, Learner],
        curriculum_state: Callable[[], Json],
        folder: RunFolder,
        record: Recorder,
    ) -> None:
        self._learners, self._curriculum_state = learners, curriculum_state
        self._folder, self._record = folder, record
        self._watches: dict[str, _Watch] = {}
        self._unchecked: dict[str, Manifest] = {}  # of the best models of earlier launches

    def after_step(self, collected: CollectResult) -> Iterator[Event]:
        """Score the policies whose episodes are in, and write the models that are due."""
        for name, learner in self._learners.items():
            progress = learner.progress
            self._check_earlier_best(learner)
            task = progress.lesson_start, progress.measure
            watch = self._watches.get(name) or _Watch(task)
            if watch.task != task:
                self._write(watch)
                watch = _Watch(task, watch.due_step)
            self._watches[name] = watch
            for version, score in progress.scores_before.items():
                if (candidate := watch.waiting) and version > candidate.version:
                    watch.waiting = None
                    if score is not None:
                        self._consider(watch, candidate, score)
            watch.waiting = watch.waiting or self.acting(name)
            if time.monotonic() - watch.written_at > BEST_SECONDS:
                self._write(watch)
        return iter(())

    def before_end(self) -> Iterator[Event]:
        """Write the best models that are still waiting."""
        self.close()
        return iter(())

    def close(self) -> None:
        """Write them too if the run fails."""
        for watch in self._watches.values():
            self._write(watch)

    def acting(self, behavior: str) -> Candidate:
        """Return the policy that a behavior is playing with."""
        metadata = self._record.model_metadata()
        return self._learners[behavior].candidate(metadata, self._curriculum_state())

    def keep(self, candidate: Candidate, score: float | None = None) -> None:
        """Write a model, with its evaluation score if it has one."""
        progress = self._learners[candidate.behavior].progress
        values = progress.ranking() | {"evaluation": progress.evaluation, "score": score}
        try:
            model = candidate.export()
        except Exception:  # training must go on, and the next checkpoint reports it
            return
        state = replace(candidate.state, values=candidate.state.values | values, model=model)
        self._folder.keep_model(Checkpoint({candidate.behavior: state}, candidate.curriculum))

    def _check_earlier_best(self, learner: Learner) -> None:
        """Note the best model as a behavior appears, and check it once that has a score."""
        name, progress = learner.behavior, learner.progress
        best = None if name in self._watches else self._folder.best_model(name)
        if best and best.manifest.brains[name].spec.matches(learner.spec):
            self._unchecked[name] = best.manifest
        if progress.recent.count >= MIN_EPISODES and (kept := self._unchecked.pop(name, None)):
            progress.check_best(kept.brains[name], self._record.has_same_game(kept.time))

    def _consider(self, watch: _Watch, candidate: Candidate, score: float) -> None:
        progress = self._learners[candidate.behavior].progress
        due = progress.step >= watch.due_step
        if score > watch.best or (due and not watch.unwritten):
            watch.best = max(score, watch.best)
            state = replace(candidate.state, reward=score)
            if progress.aim:
                values = state.values | progress.success_state(score)
                state = replace(state, values=values, reward=progress.reward)
            elif state.rated:
                values = state.values | {"self_play": {"rating": score}}
                state = replace(state, values=values, reward=progress.reward)
            watch.unwritten = candidate._replace(state=state)
        if due:
            watch.due_step = progress.step * STEP_GROWTH
            self._write(watch)

    def _write(self, watch: _Watch) -> None:
        if watch.unwritten:
            self.keep(watch.unwritten)
            watch.unwritten, watch.written_at = None, time.monotonic()
