"""Which agents have something to tell the trainer, and when."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from trainers.envs.base import Actions, BehaviorStep
from trainers.envs.scenes.parameters import Parameters
from trainers.envs.scenes.scene import Scene
from trainers.envs.scenes.simulation import Frame, Simulation


@dataclass
class _Group:
    """Agents that share a decision period."""

    simulation: Simulation
    period: int
    waiting: Sequence[BehaviorStep] = field(default_factory=list)


class Academy:
    """Shares a scene's agents out among decision periods, as `DecisionRequester`s do.

    An ending leaves in the step after the action that caused it, and a decision waits for its
    agent's turn. With a period of 1 both are in one message.
    """

    def __init__(self, scene: type[Scene], agents: int, periods: Sequence[int], seed: int) -> None:
        random = np.random.default_rng(seed % 2**32)
        self.parameters = Parameters(scene.default_parameters, random)
        self._groups = [
            _Group(Simulation(scene(len(ids), random), self.parameters, int(ids[0])), period)
            for ids, period in zip(
                np.array_split(range(agents), len(periods)), periods, strict=True
            )
            if len(ids)
        ]
        self._step = 0

    def reset(self) -> Frame:
        """Drop the waiting decisions, begin every episode, and run to the next message."""
        self._step = 0
        for group in self._groups:
            group.waiting = group.simulation.reset().behaviors
        return self._run(Frame([], []))

    def step(self, actions: Mapping[str, Actions]) -> Frame:
        """Act on the last message's decisions, in their order, and run to the next message."""
        news = Frame([], [])
        taken = dict.fromkeys(actions, 0)
        for group in self._deciding():
            own = {}
            for (name, _), _, decisions, _ in group.waiting:
                if decisions:
                    rows = slice(taken[name], taken[name] + len(decisions.ids))
                    own[name] = Actions(
                        actions[name].continuous[rows], actions[name].discrete[rows]
                    )
                    taken[name] = rows.stop
            group.waiting, statistics = group.simulation.step(own)
            news.behaviors.extend(s._replace(decisions=None) for s in group.waiting if s.endings)
            news.statistics.extend(statistics)
        return self._run(news)

    def _deciding(self) -> list[_Group]:
        return [group for group in self._groups if self._step % group.period == 0]

    def _run(self, news: Frame) -> Frame:
        while True:
            self._step += 1
            for group in self._deciding():
                news.behaviors.extend(
                    s._replace(endings=None) for s in group.waiting if s.decisions
                )
            if news.behaviors:
                return news
