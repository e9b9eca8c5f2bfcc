"""Episodes, time limits, teams, groups and agent ids around a scene's rules."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainers.envs.base import Actions, BehaviorId, BehaviorStep, Decisions, Endings, Statistic
from trainers.envs.scenes.parameters import Parameters
from trainers.envs.scenes.scene import Scene
from trainers.specs import Array, BoolArray


class Frame(NamedTuple):
    """What a simulation has to tell after a step."""

    behaviors: list[BehaviorStep]
    statistics: list[Statistic]


class Counters:
    """The ids that one player gives out, each only once."""

    def __init__(self) -> None:
        self.agents, self.groups = itertools.count(0), itertools.count(1)


class Simulation:
    """Runs a scene as Unity would. An arena begins again as soon as all its agents have ended.

    An agent keeps its id, unless it ended before the others: it is then disabled, and comes back
    under a new one.
    """

    def __init__(
        self, scene: Scene, parameters: Parameters, counters: Counters | None = None
    ) -> None:
        self._scene, self._parameters = scene, parameters
        self._counters = counters or Counters()
        count, self._seats = len(scene.agents), len(scene.teams)
        self._ids = _take(self._counters.agents, count)
        self._ages = np.zeros(count, int)
        self._present = np.ones(count, bool)
        self._teams = np.resize(scene.teams, count)
        self._groups = None
        if scene.grouped:
            sides = scene.agents // self._seats * (max(scene.teams) + 1) + self._teams
            found, ranks = np.unique(sides, return_inverse=True)
            self._groups = _take(self._counters.groups, len(found))[ranks]
        self._asked: dict[BehaviorId, Array] = {}

    def reset(self) -> Frame:
        """Begin every agent's episode, and report no endings."""
        self._begin(self._scene.agents)
        return Frame(self._ask(np.zeros((2, len(self._ids)), np.float32), {}), [])

    def step(self, actions: Mapping[BehaviorId, Actions]) -> Frame:
        """Play the actions that answer the last frame."""
        outcome = self._scene.advance(self._by_name(actions))
        rewards = np.empty((2, len(self._ids)), np.float32)
        rewards[0], rewards[1] = outcome.rewards, outcome.group_rewards
        self._ages += 1
        over = self._present & (outcome.ended | (self._ages >= self._scene.time_limit))
        endings = {}
        if over.any():
            endings = {
                side: Endings(*self._entries(agents, seen, rewards), ~outcome.ended[agents])
                for side, agents, seen in self._sides(over)
            }
            rewards[:, over] = 0
            goes_on = (self._present & ~over).reshape(-1, self._seats).any(1).repeat(self._seats)
            self._present &= ~(over & goes_on)
            self._begin(np.flatnonzero(~goes_on))
        return Frame(self._ask(rewards, endings), list(outcome.statistics))

    def _by_name(self, actions: Mapping[BehaviorId, Actions]) -> dict[str, Actions]:
        """Join each behavior's teams. An agent that has left acts with zeros."""
        if self._seats == 1:
            return {side.name: chosen for side, chosen in actions.items()}
        named = {}
        for name, spec in self._scene.behaviors.items():
            continuous = np.zeros((len(self._ids), spec.actions.continuous), np.float32)
            discrete = np.zeros((len(self._ids), len(spec.actions.branches)), np.int32)
            for side, agents in self._asked.items():
                if side.name == name:
                    continuous[agents], discrete[agents] = actions[side]
            own = self._scene.agents_of(name)
            named[name] = Actions(continuous[own], discrete[own])
        return named

    def _begin(self, agents: Array) -> None:
        if len(returning := agents[~self._present[agents]]):
            self._ids[returning] = _take(self._counters.agents, len(returning))
        self._ages[agents], self._present[agents] = 0, True
        self._scene.begin(agents, self._parameters)

    def _sides(self, chosen: BoolArray) -> Iterator[tuple[BehaviorId, Array, Sequence[Array]]]:
        """Sort the chosen agents by behavior and team, each with that behavior's sensors."""
        for name in self._scene.behaviors:
            agents = self._scene.agents_of(name)
            if len(agents := agents[chosen[agents]]):
                seen = self._scene.observe(name)
                for team in dict.fromkeys(self._scene.teams):
                    if len(own := agents[self._teams[agents] == team]):
                        yield BehaviorId(name, team), own, seen

    def _ask(self, rewards: Array, endings: Mapping[BehaviorId, Endings]) -> list[BehaviorStep]:
        self._asked, decisions = {}, {}
        for side, agents, seen in self._sides(self._present):
            self._asked[side] = agents
            decisions[side] = Decisions(
                *self._entries(agents, seen, rewards), self._scene.allowed(side.name)[agents]
            ).in_groups(None if self._groups is None else self._groups[agents])
        specs = self._scene.behaviors
        return [
            BehaviorStep(side, specs[side.name], decisions.get(side), endings.get(side))
            for side in self._scene.behavior_ids()
            if side in decisions or side in endings
        ]

    def _entries(
        self, agents: Array, seen: Sequence[Array], rewards: Array
    ) -> tuple[list[int], list[Array], Array, Array]:
        own, shared = rewards.take(agents, axis=1)
        return self._ids[agents].tolist(), [sensor[agents] for sensor in seen], own, shared


def _take(counter: Iterator[int], count: int) -> Array:
    return np.fromiter(counter, np.int32, count)
