"""The game of `docs/start/your-game.md`, with the rules of its C#, for the stand-in player."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from trainers.envs.base import Actions, Decisions, Statistic
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, continuous_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec


class Chaser(Scene):
    """Walk to a target. With the default `hint`, staying near it pays more than catching it."""

    behaviors: ClassVar = {
        "Chaser": BehaviorSpec((ObservationSpec((3,), "VectorSensor_size3"),), ActionSpec(2))
    }
    default_agents = 16
    default_parameters: ClassVar = {"hint": 0.1}
    time_limit = 60

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        self.offset = np.zeros((count, 3))  # from the agent to its target
        self.moves, self.hint = np.zeros((2, count))

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Put the target 4 away, in any direction."""
        angle = self.random.uniform(0, 2 * np.pi, len(agents))
        self.offset[agents, ::2] = 4 * np.column_stack([np.cos(angle), np.sin(angle)])
        self.moves[agents] = 0
        self.hint[agents] = parameters.draw("hint", len(agents))

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Pay `hint` within 3 of the target, and 1 within 1, which ends the episode."""
        self.offset[:, ::2] -= 0.5 * actions["Chaser"].continuous
        self.moves += 1
        distance = np.linalg.norm(self.offset, axis=1)
        caught = distance < 1
        over = caught | (self.moves == self.time_limit)
        statistics = [Statistic("Chaser/Caught", float(value)) for value in caught[over]]
        return Outcome(self.hint * (distance < 3) + caught, caught, statistics)

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return the way to the target."""
        return [self.offset.astype(np.float32)]

    @staticmethod
    def script() -> Script:
        """Walk straight to the target."""

        def walk(behavior: str, decisions: Decisions) -> Actions:
            return continuous_actions(decisions.observations[0][:, ::2].clip(-1, 1))

        return walk
