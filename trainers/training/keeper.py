"""Keeping good models when they happen, between checkpoints. `runs/retention.py` ranks them."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from trainers.events import Event
from trainers.rollout.results import CollectResult
from trainers.runs.checkpoints import BehaviorState, Checkpoint, Json
from trainers.runs.folder import RunFolder
from trainers.runs.record.recorder import Recorder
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

    A policy is scored once all episodes that began under it have been counted.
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

    def after_step(self, collected: CollectResult) -> Iterator[Event]:
        """Score the policies whose episodes are in, and write the models that are due."""
        for name, learner in self._learners.items():
            progress = learner.progress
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
        """Write the best models that are waiting, even if the run failed."""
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

    def keep_again(self, behavior: str, earlier: BehaviorState, score: float) -> None:
        """Write a model of an earlier launch, with the score that it has in this one."""
        now = self.acting(behavior)
        arrays = {name: earlier.arrays[name] for name in now.state.arrays if name in earlier.arrays}
        values = now.state.values | {"metadata": earlier.values.get("metadata", {})}
        state = replace(now.state, step=earlier.step, arrays=arrays, values=values)
        again = now._replace(state=state, export=lambda: earlier.model or b"")
        self.keep(self.scored(again, score))

    def scored(self, candidate: Candidate, score: float) -> Candidate:
        """Give a policy its score from training, in the measure that its behavior is judged by."""
        progress, state = self._learners[candidate.behavior].progress, candidate.state
        if not (progress.aim or state.rated):
            return candidate._replace(state=replace(state, reward=score))
        values = state.values | (progress.success_state(score) or {"self_play": {"rating": score}})
        return candidate._replace(state=replace(state, values=values, reward=progress.reward))

    def _consider(self, watch: _Watch, candidate: Candidate, score: float) -> None:
        progress = self._learners[candidate.behavior].progress
        due = progress.step >= watch.due_step
        if score > watch.best or (due and not watch.unwritten):
            watch.best = max(score, watch.best)
            watch.unwritten = self.scored(candidate, score)
        if due:
            watch.due_step = progress.step * STEP_GROWTH
            self._write(watch)

    def _write(self, watch: _Watch) -> None:
        if watch.unwritten:
            self.keep(watch.unwritten)
            watch.unwritten, watch.written_at = None, time.monotonic()
