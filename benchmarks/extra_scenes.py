"""Scenes for benchmarks alone, which a stand-in player serves as `module:Name`."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from trainers.envs.base import Actions
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, discrete_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

ROWS = 6


class Marked(Scene):
    """Name the sign of the one marked entity among several, for a reward of 1."""

    behaviors: ClassVar = {
        "Marked": BehaviorSpec(
            (ObservationSpec((ROWS, 3), "BufferSensor"), ObservationSpec((1,), "VectorSensor")),
            ActionSpec(branches=(2,)),
        )
    }
    default_agents = 20
    time_limit = 2

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        self.entities = np.ones((count, ROWS, 3), np.float32)

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Draw each entity's sign, and mark one."""
        self.entities[agents, :, 0] = self.random.choice([-1, 1], (len(agents), ROWS))
        self.entities[agents, :, 1] = np.eye(ROWS)[self.random.integers(ROWS, size=len(agents))]

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """End every episode."""
        right = np.zeros(len(self.agents))
        for name, each in actions.items():
            agents = self.agents_of(name)
            right[agents] = each.discrete[:, 0] == _answers(self.entities[agents])
        return Outcome(right, np.ones(len(right), bool))

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return the entities, and a constant."""
        return [self.entities, np.ones((len(self.agents), 1), np.float32)]

    @staticmethod
    def script() -> Script:
        """Answer rightly."""
        return lambda _, decisions: discrete_actions(_answers(decisions.observations[0]))


class Twenty(Marked):
    """Twenty behaviors with one agent each."""

    behaviors: ClassVar = {
        f"B{index}": BehaviorSpec((ObservationSpec((ROWS * 3,)),), ActionSpec(branches=(2,)))
        for index in range(20)
    }

    def agents_of(self, behavior: str) -> Array:
        """List a behavior's agents."""
        return self.agents[int(behavior[1:]) :: len(self.behaviors)]

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return the entities as one vector."""
        return [self.entities.reshape(len(self.agents), -1)]


def _answers(entities: Array) -> Array:
    return (entities[..., 0] * entities[..., 1]).sum(1) > 0
