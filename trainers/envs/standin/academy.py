"""Which agents have something to tell the trainer, and when."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from trainers.envs.base import Actions, BehaviorId, BehaviorStep
from trainers.envs.scenes.parameters import Parameters
from trainers.envs.scenes.scene import Scene
from trainers.envs.scenes.simulation import Counters, Frame, Simulation
from trainers.envs.standin.games import GymSimulation, GymTask


@dataclass
class _Shift:
    """Agents that share a decision period."""

    simulation: Simulation | GymSimulation
    period: int
    waiting: Sequence[BehaviorStep] = field(default_factory=list)


class Academy:
    """Shares a scene's agents out among decision periods, as `DecisionRequester`s do.

    An ending leaves in the step after the action that caused it, and a decision waits for its
    agent's turn. With a period of 1 both are in one message.
    """

    def __init__(
        self, game: type[Scene] | GymTask, agents: int, periods: Sequence[int], seed: int
    ) -> None:
        random = np.random.default_rng(seed % 2**32)
        self.parameters = Parameters(game.default_parameters, random)
        counters, shares = Counters(), np.array_split(range(agents), len(periods))

        def simulate(count: int, first: int) -> Simulation | GymSimulation:
            if isinstance(game, GymTask):
                return GymSimulation(game.env_id, count, (seed + first) % 2**32, first)
            return Simulation(game(count, random), self.parameters, counters)

        self._shifts = [
            _Shift(simulate(len(share), int(share[0])), period)
            for share, period in zip(shares, periods, strict=True)
            if len(share)
        ]
        self._step = 0

    def reset(self) -> Frame:
        """Drop the waiting decisions, begin every episode, and run to the next message."""
        self._step = 0
        for shift in self._shifts:
            shift.waiting = shift.simulation.reset().behaviors
        return self._run(Frame([], []))

    def step(self, actions: Mapping[BehaviorId, Actions]) -> Frame:
        """Act on the last message's decisions, in their order, and run to the next message."""
        news = Frame([], [])
        taken = dict.fromkeys(actions, 0)
        for shift in self._deciding():
            own = {}
            for side, _, decisions, _ in shift.waiting:
                if decisions:
                    rows = slice(taken[side], taken[side] + len(decisions.ids))
                    continuous, discrete = actions[side]
                    own[side] = Actions(continuous[rows], discrete[rows])
                    taken[side] = rows.stop
            shift.waiting, statistics = shift.simulation.step(own)
            news.behaviors.extend(s._replace(decisions=None) for s in shift.waiting if s.endings)
            news.statistics.extend(statistics)
        return self._run(news)

    def _deciding(self) -> list[_Shift]:
        return [shift for shift in self._shifts if self._step % shift.period == 0]

    def _run(self, news: Frame) -> Frame:
        while True:
            self._step += 1
            for shift in self._deciding():
                news.behaviors.extend(
                    s._replace(endings=None) for s in shift.waiting if s.decisions
                )
            if news.behaviors:
                return news
