"""Remember a sign until the end of a corridor, after Unity's Hallway."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from trainers.envs.base import Actions, Decisions, Statistic
from trainers.envs.scenes.canvas import AGENT, GOAL, Canvas
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, discrete_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

FORWARD, LEFT, RIGHT = range(3)


class Hallway(Scene):
    """A sign in the first cell says which way to turn at the junction in the last.

    The agent leaves the first cell whatever it does. From then on nothing that it can see depends
    on the sign, so without memory it turns the correct way half of the time.
    """

    behaviors: ClassVar = {
        "Hallway": BehaviorSpec(
            (ObservationSpec((4,), "VectorSensor_size4"),), ActionSpec(branches=(3,))
        )
    }
    default_agents = 16
    default_parameters: ClassVar = {"corridor_length": 6}
    time_limit = 50

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        self.cell, self.junction, self.sign = np.zeros((3, count), int)

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Stand at a new sign."""
        self.cell[agents] = 0
        self.junction[agents] = parameters.draw("corridor_length", len(agents)).round().clip(min=1)
        self.sign[agents] = self.random.integers(LEFT, RIGHT + 1, len(agents))

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Reward 1 for the correct turn, -0.1 for the wrong one and -0.01 for every decision."""
        move = actions["Hallway"].discrete[:, 0]
        at_junction = self.cell == self.junction
        turned, correct = at_junction & (move != FORWARD), move == self.sign
        self.cell += (self.cell == 0) | ((move == FORWARD) & ~at_junction)
        statistics = [Statistic("Hallway/Correct Turn", float(hit)) for hit in correct[turned]]
        return Outcome(turned * np.where(correct, 1.0, -0.1) - 0.01, turned, statistics)

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return the sign (left, right) if in sight, the share walked, and 1 at the junction."""
        sign, walked = self.sign * (self.cell == 0), self.cell / self.junction
        return [np.array([sign == LEFT, sign == RIGHT, walked, walked == 1], np.float32).T]

    def draw(self) -> Array:
        """Draw the corridor, with the sign at its start on the side to turn to."""
        canvas, place = Canvas(-1 - 2j, 7 + 2j), 6 * self.cell[0] / self.junction[0]
        canvas.line(-0.5, 6, width=1)
        canvas.line(6 - 1.5j, 6 + 1.5j, width=1)
        canvas.disc(1j if self.sign[0] == LEFT else -1j, 0.3, GOAL)
        canvas.disc(place, 0.35, AGENT)
        return canvas.pixels

    @staticmethod
    def script() -> Script:
        """Note the sign, walk to the junction and turn."""
        signs: dict[int, int] = {}

        def walk(behavior: str, decisions: Decisions) -> Actions:
            moves = []
            for agent, observed in zip(decisions.ids, decisions.observations[0], strict=True):
                left, right, _, at_junction = observed
                if left or right:
                    signs[agent] = LEFT if left else RIGHT
                moves.append(signs[agent] if at_junction else FORWARD)
            return discrete_actions(np.array(moves))

        return walk
