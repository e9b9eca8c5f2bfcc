"""Keeping each behavior's best model when it happens, and earlier ones along the way."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from trainers.events import Event
from trainers.rollout.results import CollectResult
from trainers.runs.checkpoints import BehaviorState, Checkpoint, Json
from trainers.runs.folder import RunFolder
from trainers.training.curriculum import Curriculum
from trainers.training.learner import Learner

STEP_GROWTH = 1.2  # between the models that are written whatever their score
BEST_SECONDS = 10.0  # the longest that a new best model stays unwritten


class Candidate(NamedTuple):
    """A policy as it once was. Only one that is wanted is ever exported."""

    behavior: str
    state: BehaviorState  # with only the policy's arrays, and no model yet
    curriculum: Json
    export: Callable[[], bytes]


@dataclass
class _Progress:
    version: int | None = None
    acting: tuple[BehaviorState, Callable[[], bytes]] | None = None
    stage: int = 0
    best: float = -math.inf
    unwritten: Candidate | None = None
    due_step: float = 0
    written_at: float = 0


class ModelKeeper:
    """A hook of the training loop, which keeps models between checkpoints."""

    def __init__(
        self,
        learners: Mapping[str, Learner],
        curriculum: Curriculum,
        folder: RunFolder,
        metadata: Callable[[], Mapping[str, str]],
    ) -> None:
        self.evaluation: Json | None = None  # the parameters under which "best" is being judged
        self._learners, self._curriculum = learners, curriculum
        self._folder, self._metadata = folder, metadata
        self._progress: dict[str, _Progress] = {}
        self._ratings: Mapping[str, float] = {}

    def after_step(self, collected: CollectResult) -> Iterator[Event]:
        """Credit each policy that has just been replaced with the latest episodes."""
        self._ratings = {**self._ratings, **collected.ratings}
        for name, learner in self._learners.items():
            if name not in self._progress:
                self._progress[name] = _Progress(written_at=time.monotonic())
            progress = self._progress[name]
            if progress.stage != (stage := self._curriculum.lesson_start(name)):
                self._write(progress)
                progress.stage, progress.best = stage, -math.inf
            if progress.version != (version := learner.version):
                self._consider(learner, progress)
                progress.version = version
                progress.acting = learner.acting_state(self._metadata())
            if progress.unwritten and time.monotonic() - progress.written_at > BEST_SECONDS:
                self._write(progress)
        return iter(())

    def before_end(self) -> Iterator[Event]:
        """Write the best models that are still waiting."""
        self.close()
        return iter(())

    def close(self) -> None:
        """Write them too if the run fails."""
        for progress in self._progress.values():
            self._write(progress)

    def acting(self, behavior: str) -> Candidate:
        """Return the policy that a behavior is playing with."""
        learner = self._learners[behavior]
        return self._candidate(learner, *learner.acting_state(self._metadata()))

    def keep(self, candidate: Candidate, score: float | None = None) -> None:
        """Keep a model, with its evaluation score if it has one."""
        judged = None if candidate.state.rated or self.evaluation is None else self.evaluation
        values = candidate.state.values | {"evaluation": judged, "score": score}
        try:
            state = replace(candidate.state, values=values, model=candidate.export())
        except Exception:  # training must go on, and the next checkpoint reports it
            return
        self._folder.keep_model(Checkpoint({candidate.behavior: state}, candidate.curriculum))

    def _consider(self, learner: Learner, progress: _Progress) -> None:
        reward = learner.reward_if_enough_episodes(progress.stage)
        if reward is None or progress.acting is None:
            return
        score, due = self._ratings.get(learner.behavior, reward), learner.step >= progress.due_step
        if score > progress.best or (due and not progress.unwritten):
            progress.best = max(score, progress.best)
            progress.unwritten = self._candidate(learner, *progress.acting)
        if due:
            progress.due_step = learner.step * STEP_GROWTH
            self._write(progress)

    def _candidate(
        self, learner: Learner, state: BehaviorState, export: Callable[[], bytes]
    ) -> Candidate:
        name, values = learner.behavior, dict(state.values)
        if rated := name in self._ratings:
            values["self_play"] = {"rating": self._ratings[name]}
        stage = self._progress[name].stage
        reward = learner.reward_if_enough_episodes(stage)
        state = replace(state, values=values, reward=reward, stage=stage, rated=rated)
        return Candidate(name, state, self._curriculum.state(), export)

    def _write(self, progress: _Progress) -> None:
        if progress.unwritten:
            self.keep(progress.unwritten)
            progress.unwritten, progress.written_at = None, time.monotonic()
