"""A scene as an `Environment`: episodes, time limits, teams and groups around its rules."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from trainers.envs.base import (
    Actions,
    BehaviorId,
    BehaviorStep,
    Decisions,
    Endings,
    PlayerStep,
)
from trainers.envs.scenes.catalog import load_scene
from trainers.envs.scenes.scene import Parameters, Scene
from trainers.settings.parameters import Sampler
from trainers.specs import Array, BoolArray

logger = logging.getLogger(__name__)


class IdCounters:
    """Hands out one player's agent ids and group ids, however many simulations it runs."""

    def __init__(self) -> None:
        self.agents, self.groups = itertools.count(0), itertools.count(1)


class Simulation:
    """Runs a scene as Unity would. An arena begins again as soon as all its agents have ended.

    An agent keeps its id, unless it ended before the others: it is then disabled, and comes back
    under a new one.
    """

    def __init__(
        self, scene: Scene, parameters: Parameters, counters: IdCounters, player: int = 0
    ) -> None:
        self.scene, self.parameters = scene, parameters
        self._counters, self._player = counters, player
        count, self._arena_size = len(scene.agents), len(scene.teams)
        self._ids = _take(self._counters.agents, count)
        self._step_counts = np.zeros(count, int)
        self._enabled = np.ones(count, bool)
        self._teams = np.resize(scene.teams, count)
        self._groups = None
        if scene.grouped:
            arena_teams = scene.agents // self._arena_size * (max(scene.teams) + 1) + self._teams
            found, ranks = np.unique(arena_teams, return_inverse=True)
            self._groups = _take(self._counters.groups, len(found))[ranks]
        self._deciding: dict[BehaviorId, Array] = {}

    def reset(self) -> PlayerStep:
        """Begin every agent's episode, and report no endings."""
        self._begin(self.scene.agents)
        return PlayerStep(self._player, self._steps(np.zeros((2, len(self._ids)), np.float32), {}))

    def step(self, actions: Mapping[BehaviorId, Actions]) -> PlayerStep:
        """Play the actions that answer the last step."""
        outcome = self.scene.advance(self._by_name(actions))
        rewards = np.empty((2, len(self._ids)), np.float32)
        rewards[0], rewards[1] = outcome.rewards, outcome.group_rewards
        self._step_counts += 1
        over = self._enabled & (outcome.ended | (self._step_counts >= self.scene.time_limit))
        endings = {}
        if over.any():
            endings = {
                behavior: Endings(*self._entries(agents, sensors, rewards), ~outcome.ended[agents])
                for behavior, agents, sensors in self._split(over)
            }
            rewards[:, over] = 0
            remaining = (self._enabled & ~over).reshape(-1, self._arena_size)
            continuing = remaining.any(1).repeat(self._arena_size)
            self._enabled &= ~(over & continuing)
            self._begin(np.flatnonzero(~continuing))
        return PlayerStep(self._player, self._steps(rewards, endings), outcome.statistics)

    def _by_name(self, actions: Mapping[BehaviorId, Actions]) -> dict[str, Actions]:
        """Join each behavior's teams. An agent that has left acts with zeros."""
        if self._arena_size == 1:
            return {behavior.name: chosen for behavior, chosen in actions.items()}
        named = {}
        for name, spec in self.scene.behaviors.items():
            continuous = np.zeros((len(self._ids), spec.actions.continuous), np.float32)
            discrete = np.zeros((len(self._ids), len(spec.actions.branches)), np.int32)
            for behavior, agents in self._deciding.items():
                if behavior.name == name:
                    continuous[agents], discrete[agents] = actions[behavior]
            own = self.scene.agents_of(name)
            named[name] = Actions(continuous[own], discrete[own])
        return named

    def _begin(self, agents: Array) -> None:
        if len(returning := agents[~self._enabled[agents]]):
            self._ids[returning] = _take(self._counters.agents, len(returning))
        self._step_counts[agents], self._enabled[agents] = 0, True
        self.scene.begin(agents, self.parameters)

    def _split(self, chosen: BoolArray) -> Iterator[tuple[BehaviorId, Array, Sequence[Array]]]:
        """Sort the chosen agents by behavior and team, each with that behavior's sensors."""
        for name in self.scene.behaviors:
            agents = self.scene.agents_of(name)
            if len(agents := agents[chosen[agents]]):
                observations = self.scene.observe(name)
                for team in dict.fromkeys(self.scene.teams):
                    if len(own := agents[self._teams[agents] == team]):
                        yield BehaviorId(name, team), own, observations

    def _steps(self, rewards: Array, endings: Mapping[BehaviorId, Endings]) -> list[BehaviorStep]:
        self._deciding, decisions = {}, {}
        for behavior, agents, observations in self._split(self._enabled):
            self._deciding[behavior] = agents
            decisions[behavior] = Decisions(
                *self._entries(agents, observations, rewards),
                self.scene.allowed(behavior.name)[agents],
                None if self._groups is None else self._groups[agents],
            )
        specs = self.scene.behaviors
        return [
            BehaviorStep(
                behavior, specs[behavior.name], decisions.get(behavior), endings.get(behavior)
            )
            for behavior in self.scene.behavior_ids()
            if behavior in decisions or behavior in endings
        ]

    def _entries(
        self, agents: Array, observations: Sequence[Array], rewards: Array
    ) -> tuple[list[int], list[Array], Array, Array]:
        own, shared = rewards.take(agents, axis=1)
        return self._ids[agents].tolist(), [sensor[agents] for sensor in observations], own, shared


def _take(counter: Iterator[int], count: int) -> Array:
    return np.fromiter(counter, np.int32, count)


class SceneEnvironment:
    """`copies` players of a scene, each with `agents` agents and the seed `seed` + its number."""

    def __init__(self, name: str, seed: int, copies: int = 1, *, agents: int | None = None) -> None:
        scene = load_scene(name)
        self._name = name
        self._known = scene.default_parameters
        self._unknown: set[str] = set()
        self._simulations = []
        for player in range(copies):
            random = np.random.default_rng((seed + player) % 2**32)
            game = scene(agents or scene.default_agents, random)
            parameters = Parameters(scene.default_parameters, random)
            self._simulations.append(Simulation(game, parameters, IdCounters(), player))
        self._ready: list[PlayerStep] | None = None  # None until the episodes begin

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Change these parameters from each agent's next episode on."""
        for name in sorted(parameters.keys() - self._known - self._unknown):
            self._unknown.add(name)
            logger.warning(
                "The scene %s has no parameter %r. It reads: %s.",
                self._name,
                name,
                ", ".join(self._known) or "none",
            )
        for simulation in self._simulations:
            simulation.parameters.update(parameters)

    def poll(self, timeout: float) -> Sequence[PlayerStep]:
        """Return the players that have been answered. A scene never has to be waited for."""
        ready, self._ready = self._ready, []
        return [simulation.reset() for simulation in self._simulations] if ready is None else ready

    def act(self, player: int, actions: Mapping[BehaviorId, Actions]) -> None:
        """Play one decision of one player."""
        if self._ready is not None:
            self._ready.append(self._simulations[player].step(actions))

    def render(self) -> Array | None:
        """Draw the first player's first arena, unless an agent's camera shows it."""
        return self._simulations[0].scene.draw()

    def reset(self) -> None:
        """Begin every episode again at the next `poll`."""
        self._ready = None

    def close(self) -> None:
        """Do nothing, since a scene holds only memory."""
