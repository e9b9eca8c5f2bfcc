"""Playing a game without learning. Nothing here imports TensorFlow or writes to a run."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from time import monotonic
from typing import Protocol

from trainers.envs.base import Environment, GameClosed
from trainers.errors import GameError, ModelError
from trainers.evaluation.matches import WinRate, play_matches
from trainers.evaluation.scoring import Score, Watcher, score_behaviors
from trainers.evaluation.watchdog import Watchdog
from trainers.events import BrainStarted, Observer, Played
from trainers.policies.model import ModelPolicy
from trainers.policies.snapshot import Policy
from trainers.rollout.collector import LocalCollector
from trainers.rollout.results import CollectResult, NewBehavior
from trainers.rollout.trajectory import TrajectorySpec
from trainers.specs import BehaviorSpec
from trainers.stop import StopRequest
from trainers.training.curriculum import Curriculum


class Model(Policy, Protocol):
    """A policy that was made for certain sensors and actions."""

    def check_fits(self, behavior: str, spec: BehaviorSpec) -> None:
        """Raise `ModelError` unless the behavior has them."""


Models = Mapping[str, Model]


class OutOfTimeError(GameError):
    """A session has used up its `seconds_left`."""


class MissingModelError(ModelError):
    """The game has a behavior for which no model was given."""


class Session:
    """An open game in the curriculum's current lessons, to watch, score or check.

    Each call of `steps`, `play`, `score` or `match` begins with new episodes. `timeout` is how
    many seconds a score waits for an agent. If a stop or the game's closing cuts a score short,
    that raises `GameError`; with `allow_partial`, the episodes so far are the result.
    """

    def __init__(
        self,
        game: Environment,
        curriculum: Curriculum,
        timeout: float,
        stop: StopRequest,
        *,
        allow_partial: bool = False,
    ) -> None:
        self._game, self._curriculum, self._timeout, self._stop = game, curriculum, timeout, stop
        self._allow_partial, self._has_played, self._has_begun = allow_partial, False, False
        self.seconds_left = math.inf  # of play, which begins with the first agent
        self.collector = LocalCollector(game)  # of the latest call
        self.collector.set_parameters(curriculum.parameters(), curriculum.stage)

    @property
    def is_over(self) -> bool:
        """Whether nothing more can be played, for a stop or for lack of time."""
        return bool(self._stop.reason) or self.seconds_left <= 0

    def steps(
        self,
        policy_for: Callable[[NewBehavior], Policy],
        trajectories: TrajectorySpec | None = None,
    ) -> Iterator[CollectResult]:
        """Yield what happens, until a stop. `policy_for` is asked as each behavior appears."""
        if self._has_played:
            self._game.reset()
            self.collector = LocalCollector(self._game)
        self._has_played = True
        return self._collect(policy_for, trajectories)

    def play(
        self,
        models: Models,
        emit: Observer = lambda _: None,
        trajectories: TrajectorySpec | None = None,
    ) -> Iterator[CollectResult]:
        """Yield the steps of saved models, and tell `emit` of them, until a stop or a close."""
        decisions: Counter[str] = Counter()

        def model_for(new: NewBehavior) -> Policy:
            name = new.behavior
            if name not in models:
                raise MissingModelError(
                    f"There is no saved model for the behavior {name!r}, only for "
                    f"{', '.join(map(repr, models))}. Train it, or give it one with --model."
                ).suggest("With your own FILE", f"--model={name}=FILE.onnx")
            models[name].check_fits(name, new.spec)
            decisions[name] = 0
            emit(BrainStarted(name, new.spec, 0, None))
            return models[name]

        return self._announce(self.steps(model_for, trajectories), decisions, emit)

    def score(
        self,
        models: Models,
        behaviors: Collection[str],
        episodes: int,
        optional: Collection[str] = (),
        watch: Watcher = lambda _, __: None,
        trajectories: TrajectorySpec | None = None,
    ) -> dict[str, Score]:
        """Score these behaviors, while any others play along. `optional` ones may be absent."""
        steps = self.play(models, trajectories=trajectories)
        watchdog = Watchdog(self.collector, self._timeout)
        return score_behaviors(steps, behaviors, episodes, self._timeout, watchdog, optional, watch)

    def match(
        self, ours: Models, theirs: Mapping[str, Policy] | ModelPolicy, matches: int
    ) -> WinRate:
        """Play our models against theirs."""
        steps = self.play(ours)
        watchdog = Watchdog(self.collector, self._timeout)
        return play_matches(steps, self.collector, ours, theirs, matches, watchdog)

    def _collect(
        self, policy_for: Callable[[NewBehavior], Policy], trajectories: TrajectorySpec | None
    ) -> Iterator[CollectResult]:
        while not self._stop.reason:
            if self.seconds_left <= 0:
                raise OutOfTimeError("The time to play is used up.")
            started = monotonic()
            collected = self.collector.collect()
            for new in collected.new_behaviors:
                self.collector.add_behavior(new.behavior, new.spec, policy_for(new), trajectories)
            yield collected
            if self._has_begun:
                self.seconds_left -= monotonic() - started
            self._has_begun |= bool(collected.new_behaviors)

    def _announce(
        self, steps: Iterator[CollectResult], decisions: Counter[str], emit: Observer
    ) -> Iterator[CollectResult]:
        """Pass on each step after its `Played` event, and take the game's closing as a stop."""
        gates = self._curriculum.gates
        try:
            for collected in steps:
                episodes = list(collected.finished.values())
                for episode in episodes:
                    decisions[episode.behavior] += episode.decisions
                seconds = {**self.collector.seconds, "learning": 0.0, "saving": 0.0}
                statistics, counted = collected.statistics, list(collected.counted.values())
                emit(Played(dict(decisions), episodes, statistics, seconds, gates, counted=counted))
                yield collected
        except GameClosed as closed:
            self._stop.request(str(closed))
        self.collector.report_bad_values()
        if not self._allow_partial:
            raise GameError(f"Scoring was cut short: {self._stop.reason}.")
