"""The rollout collector: all that the rest of the trainer sees of the environment."""

import itertools
import logging
import time
from collections import deque
from collections.abc import Mapping
from typing import Protocol

from trainers.envs.base import Environment, PlayerLost, PlayerStep
from trainers.errors import GameError
from trainers.policies.snapshot import Policy
from trainers.rollout.actor import Actor
from trainers.rollout.results import CollectResult, EpisodeKey, NewBehavior, judge_matches
from trainers.rollout.trajectory import TrajectorySpec
from trainers.settings.parameters import Sampler
from trainers.specs import BehaviorSpec

logger = logging.getLogger(__name__)

LONGEST_WAIT = 0.05  # seconds before `collect` returns with nothing, so that a stop is noticed


class Collector(Protocol):
    """Policies, parameters and resets go in. Trajectories, episodes and statistics come out."""

    @property
    def seconds(self) -> Mapping[str, float]:
        """The time spent so far on "game" and on "acting"."""

    def add_behavior(
        self,
        behavior: str,
        spec: BehaviorSpec,
        policy: Policy,
        trajectory_spec: TrajectorySpec | None = None,
    ) -> None:
        """Answer a `NewBehavior`. With a `trajectory_spec`, its trajectories are collected."""

    def set_policy(self, behavior: str, policy: Policy, team: int | None = None) -> None:
        """Change one team's policy, or that of all teams which have none of their own."""

    def stop_storing(self, behavior: str) -> None:
        """Let a behavior go on acting, with no more trajectories."""

    def set_parameters(self, parameters: Mapping[str, Sampler], stage: int) -> None:
        """Send parameters to all players. Episodes that begin under them carry `stage`."""

    def reset(self) -> None:
        """Restart all episodes. Open trajectories bootstrap and count as no episode."""

    def collect(self) -> CollectResult:
        """Play until there is something to report, or for a moment at most."""

    def report_bad_values(self) -> None:
        """Log how many of each behavior's entries held a NaN or an infinity."""


class LocalCollector:
    """A `Collector` that drives an environment in this process, with one actor per behavior."""

    def __init__(self, environment: Environment) -> None:
        self.seconds = {"game": 0.0, "acting": 0.0}
        self.messages = 0  # answered so far
        self._environment = environment
        self._actors: dict[str, Actor] = {}
        self._waiting: deque[PlayerStep | PlayerLost] = deque()
        self._collected = CollectResult()
        self._stage = 0
        self._player_stages: dict[int, int] = {}

    @property
    def package_version(self) -> str | None:
        """The version of the game's Unity package, if it has one and has connected."""
        return getattr(self._environment, "package_version", None)

    @property
    def bad_entries(self) -> dict[str, int]:
        """How many of each behavior's entries held a NaN or an infinity."""
        return {behavior: actor.nan_guard.bad_entries for behavior, actor in self._actors.items()}

    def bad_sources(self, behavior: str) -> list[str]:
        """Name the sensors and rewards of a behavior that have held a NaN or an infinity."""
        return self._actors[behavior].nan_guard.bad_sources

    def add_behavior(
        self,
        behavior: str,
        spec: BehaviorSpec,
        policy: Policy,
        trajectory_spec: TrajectorySpec | None = None,
    ) -> None:
        """Create a behavior's actor."""
        self._actors[behavior] = Actor(
            behavior, spec, policy, trajectory_spec, lambda: self._collected
        )

    def set_policy(self, behavior: str, policy: Policy, team: int | None = None) -> None:
        """Have a behavior, or one team of it, act with another policy."""
        self._actors[behavior].set_policy(policy, team)

    def stop_storing(self, behavior: str) -> None:
        """Let a behavior go on acting, with no more trajectories."""
        self._actors[behavior].stop_storing()

    def set_parameters(self, parameters: Mapping[str, Sampler], stage: int) -> None:
        """Send parameters to all players. Episodes that begin under them carry `stage`."""
        self._environment.set_parameters(parameters)
        self._stage = stage

    def reset(self) -> None:
        """Restart all episodes. Open trajectories bootstrap and count as no episode."""
        self._environment.reset()
        self._waiting.clear()
        self._player_stages.clear()
        for actor in self._actors.values():
            actor.drop_agents()

    def collect(self) -> CollectResult:
        """Play until there is something to report, or for a moment at most."""
        deadline = time.perf_counter() + LONGEST_WAIT
        while True:
            started = time.perf_counter()
            if not self._waiting:
                self._waiting.extend(self._environment.poll(max(deadline - started, 0)))
            polled = time.perf_counter()
            self.seconds["game"] += polled - started
            while self._waiting and not self._report_new_behaviors(self._waiting[0]):
                self._answer(self._waiting.popleft())
            self.seconds["acting"] += time.perf_counter() - polled
            if self._collected or polled >= deadline:
                for actor in self._actors.values():
                    self._collected.counted |= actor.order.take()
                collected, self._collected = self._collected, CollectResult()
                return collected

    def report_bad_values(self) -> None:
        """Log how many of each behavior's entries held a NaN or an infinity."""
        log_bad_entries(self.bad_entries)

    def open_episodes(self) -> dict[EpisodeKey, int]:
        """Return the episodes in play, each with its decisions so far."""
        return {k: n for actor in self._actors.values() for k, n in actor.open_episodes().items()}

    def _report_new_behaviors(self, step: PlayerStep | PlayerLost) -> bool:
        """Report the behaviors in this step that have no policy yet; it must wait for them."""
        if isinstance(step, PlayerLost):
            return False
        new = [p for p in step.behaviors if p.decisions and p.behavior.name not in self._actors]
        if not new:
            return False
        for name, spec in {part.behavior.name: part.spec for part in new}.items():
            own = {
                p.behavior.team: p.decisions for p in new if p.decisions and p.behavior.name == name
            }
            agents = sum(len(each.ids) for each in own.values())
            grouped = any(each.groups is not None and each.groups.any() for each in own.values())
            self._collected.new_behaviors.append(
                NewBehavior(name, spec, agents, tuple(own), grouped)
            )
        return True

    def _answer(self, step: PlayerStep | PlayerLost) -> None:
        player = step.player
        if isinstance(step, PlayerLost):
            self._player_stages.pop(player, None)
            for actor in self._actors.values():
                actor.drop_agents(player)
            return
        # New parameters travel with a reply, so this step was played under the previous ones.
        stage = self._player_stages.get(player, self._stage)
        self._player_stages[player] = self._stage
        self.messages += 1
        to_record, actions, ended_before = [], {}, len(self._collected.finished)
        for part in step.behaviors:
            if part.behavior.name not in self._actors:
                continue  # nothing but endings so far
            actor = self._actors[part.behavior.name]
            if part.spec is not actor.spec:
                _check_same(part.behavior.name, actor.spec, part.spec)
                actor.spec = part.spec  # which spares the next step this check
            if pending := actor.act(player, part, stage):
                to_record.append((actor, pending))
                actions[part.behavior] = pending.decision.actions
                self._collected.decisions[part.behavior] += len(pending.slots)
                self._collected.requests[part.behavior] += 1
        started = time.perf_counter()
        self._environment.act(player, actions)
        in_game = time.perf_counter() - started  # a game in this process steps here
        self.seconds["game"] += in_game
        self.seconds["acting"] -= in_game
        for actor, pending in to_record:
            actor.record(pending)
        self._collected.statistics += step.statistics
        self._judge(ended_before)

    def _judge(self, first: int) -> None:
        """Give one message's episodes, which are `finished` from `first` on, their results."""
        finished = self._collected.finished
        if len(finished) > first:
            ended = dict(itertools.islice(finished.items(), first, None))
            for key, episode in judge_matches(ended).items():
                finished[key] = episode
                self._actors[key.behavior].order.end(key, episode)


def log_bad_entries(counts: Mapping[str, int]) -> None:
    """Warn of each behavior whose count of NaNs and infinities is not 0."""
    for behavior, count in counts.items():
        if count:
            logger.warning("%s: %d entries held NaN or infinite values.", behavior, count)


def _check_same(behavior: str, known: BehaviorSpec, found: BehaviorSpec) -> None:
    same_types = [s.dtype for s in known.observations] == [s.dtype for s in found.observations]
    if not (known.matches(found) and same_types):
        raise GameError(
            f"All agents of {behavior!r} must have the same sensors and actions, in every team "
            f"and player.\n  First seen: {known}\n  Now: {found}"
        )
