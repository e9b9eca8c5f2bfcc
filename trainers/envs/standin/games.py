"""What a stand-in player serves: a scene, by name or as `module:Name`, or `gym:ID`.

Its agents go into each message as they would by Unity's Academy.
"""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from trainers.envs.base import Actions, BehaviorId, BehaviorStep, PlayerStep, Statistic
from trainers.envs.scenes.catalog import load_scene
from trainers.envs.scenes.environment import IdCounters, Simulation
from trainers.envs.scenes.scene import Parameters, Scene
from trainers.errors import require_package


class GymSimulation:
    """Copies of a Gymnasium task, played like a `Simulation`. Its agents count from `first_id`."""

    def __init__(self, env_id: str, agents: int, seed: int, first_id: int = 0) -> None:
        require_package("gymnasium", "gym")
        from trainers.envs.gym import GymEnvironment

        self.env = GymEnvironment(env_id, seed, agents, first_id=first_id)

    def reset(self) -> PlayerStep:
        """Begin every agent's episode, and report no endings."""
        self.env.reset()
        return self.env.poll(0)[0]

    def step(self, actions: Mapping[BehaviorId, Actions]) -> PlayerStep:
        """Play the actions that answer the last step."""
        self.env.act(0, actions)
        return self.env.poll(0)[0]


class GymTask:
    """A Gymnasium task, described by the same attributes as a `Scene` class."""

    default_agents = 1
    default_parameters: ClassVar[Mapping[str, float]] = {}
    grouped = False

    def __init__(self, env_id: str) -> None:
        self.env_id = env_id
        with closing(GymSimulation(env_id, agents=1, seed=0).env) as env:
            [step] = env.poll(0)[0].behaviors
        self.behaviors = {step.behavior.name: step.spec}

    def behavior_ids(self) -> list[BehaviorId]:
        """List the task's one behavior."""
        return [BehaviorId(name) for name in self.behaviors]


@cache
def load_game(name: str) -> type[Scene] | GymTask:
    """Return the scene or task of that name, or raise a `BrainyardError` that says why not."""
    if name.startswith("gym:"):
        return GymTask(name.removeprefix("gym:"))
    return load_scene(name)


@dataclass
class _DecisionRequester:
    """Agents that share a decision period."""

    simulation: Simulation | GymSimulation
    period: int
    waiting: Sequence[BehaviorStep] = ()


class Academy:
    """Divides a game's agents among decision periods, and steps them.

    An ending leaves in the step after the action that caused it, and a decision waits for its
    agent's turn. With a period of 1 both are in one message.
    """

    def __init__(
        self, game: type[Scene] | GymTask, agents: int, periods: Sequence[int], seed: int
    ) -> None:
        random = np.random.default_rng(seed % 2**32)
        self.parameters = Parameters(game.default_parameters, random)
        counters, shares = IdCounters(), np.array_split(range(agents), len(periods))

        def simulate(count: int, first: int) -> Simulation | GymSimulation:
            if isinstance(game, GymTask):
                return GymSimulation(game.env_id, count, (seed + first) % 2**32, first)
            return Simulation(game(count, random), self.parameters, counters)

        self._requesters = [
            _DecisionRequester(simulate(len(share), int(share[0])), period)
            for share, period in zip(shares, periods, strict=True)
            if len(share)
        ]
        self._step = 0

    def reset(self) -> PlayerStep:
        """Drop the waiting decisions, begin every episode, and run to the next message."""
        self._step = 0
        for requester in self._requesters:
            requester.waiting = requester.simulation.reset().behaviors
        return self._run([], [])

    def step(self, actions: Mapping[BehaviorId, Actions]) -> PlayerStep:
        """Act on the last message's decisions, in their order, and run to the next message."""
        endings: list[BehaviorStep] = []
        statistics: list[Statistic] = []
        taken = dict.fromkeys(actions, 0)
        for requester in self._deciding():
            own = {}
            for behavior, _, decisions, _ in requester.waiting:
                if decisions:
                    rows = slice(taken[behavior], taken[behavior] + len(decisions.ids))
                    continuous, discrete = actions[behavior]
                    own[behavior] = Actions(continuous[rows], discrete[rows])
                    taken[behavior] = rows.stop
            _, requester.waiting, reported = requester.simulation.step(own)
            endings += [s._replace(decisions=None) for s in requester.waiting if s.endings]
            statistics += reported
        return self._run(endings, statistics)

    def _deciding(self) -> list[_DecisionRequester]:
        return [requester for requester in self._requesters if self._step % requester.period == 0]

    def _run(self, parts: list[BehaviorStep], statistics: list[Statistic]) -> PlayerStep:
        """Step until there is something to send: the endings in `parts`, or some decisions."""
        while True:
            self._step += 1
            for requester in self._deciding():
                parts += [s._replace(endings=None) for s in requester.waiting if s.decisions]
            if parts:
                return PlayerStep(0, parts, statistics)
