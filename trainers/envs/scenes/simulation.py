"""Episodes, time limits and agent ids around a scene's rules."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from trainers.arrays import Array
from trainers.envs.base import Actions, BehaviorId, BehaviorStep, Decisions, Endings, Statistic
from trainers.envs.scenes.parameters import Parameters
from trainers.envs.scenes.scene import Outcome, Scene


class Frame(NamedTuple):
    """What a simulation has to tell after a step."""

    behaviors: list[BehaviorStep]
    statistics: list[Statistic]


class Simulation:
    """Runs a scene as Unity would: an agent that ends begins again at once, under its own id."""

    def __init__(self, scene: Scene, parameters: Parameters, first_id: int = 0) -> None:
        self._scene = scene
        self._parameters = parameters
        self._ids = scene.agents + first_id
        self._ages = np.zeros_like(scene.agents)

    def reset(self) -> Frame:
        """Begin every agent's episode, and report no endings."""
        self._begin(self._scene.agents)
        return Frame(self._ask(np.zeros(len(self._ids), np.float32), {}), [])

    def step(self, actions: Mapping[str, Actions]) -> Frame:
        """Play the actions that answer the last frame, given by behavior name."""
        outcome = self._scene.advance(actions)
        rewards = outcome.rewards.astype(np.float32)
        self._ages += 1
        over = outcome.ended | (self._ages >= self._scene.time_limit)
        endings = {}
        if over.any():
            for name in self._scene.behaviors:
                agents = self._scene.agents_of(name)
                if len(finished := agents[over[agents]]):
                    endings[name] = self._endings(name, finished, outcome)
            rewards[over] = 0
            self._begin(np.flatnonzero(over))
        return Frame(self._ask(rewards, endings), list(outcome.statistics))

    def _begin(self, agents: Array) -> None:
        self._ages[agents] = 0
        self._scene.begin(agents, self._parameters)

    def _ask(self, rewards: Array, endings: Mapping[str, Endings]) -> list[BehaviorStep]:
        steps = []
        for name, spec in self._scene.behaviors.items():
            agents = self._scene.agents_of(name)
            decisions = self._decisions(name, agents, rewards) if len(agents) else None
            if decisions or name in endings:
                steps.append(BehaviorStep(BehaviorId(name), spec, decisions, endings.get(name)))
        return steps

    def _decisions(self, name: str, agents: Array, rewards: Array) -> Decisions:
        return Decisions(
            ids=self._ids[agents].tolist(),
            observations=[sensor[agents] for sensor in self._scene.observe(name)],
            rewards=rewards[agents],
            group_rewards=np.zeros(len(agents), np.float32),
            masks=self._scene.allowed(name)[agents],
        )

    def _endings(self, name: str, agents: Array, outcome: Outcome) -> Endings:
        return Endings(
            ids=self._ids[agents].tolist(),
            observations=[sensor[agents] for sensor in self._scene.observe(name)],
            rewards=outcome.rewards[agents].astype(np.float32),
            group_rewards=np.zeros(len(agents), np.float32),
            interrupted=~outcome.ended[agents],
        )
