"""Walk to a goal and around a pit, seen through a camera, after Unity's GridWorld."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from trainers.envs.base import Actions, Decisions
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, discrete_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, ObservationSpec

CELLS = 5  # a side of the grid
PIXELS = 8  # a side of a cell
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])  # up, down, left, right
PIT, GOAL, AGENT = range(3)  # each is drawn in the color channel of its number


class GridWorld(Scene):
    """The agent is blue, the goal green and the pit red. Moves off the grid are masked."""

    behaviors: ClassVar = {
        "GridWorld": BehaviorSpec(
            (ObservationSpec((CELLS * PIXELS, CELLS * PIXELS, 3), "CameraSensor", "uint8"),),
            ActionSpec(branches=(len(MOVES),)),
        )
    }
    default_agents = 9
    time_limit = 50

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        self.places = np.zeros((count, 3, 2), int)  # the row and column of pit, goal and agent

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Put the pit, the goal and the agent on three different cells."""
        cells = self.random.random((len(agents), CELLS * CELLS)).argsort()[:, :3]
        self.places[agents] = np.stack(np.divmod(cells, CELLS), axis=-1)

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Reward 1 at the goal, -1 in the pit and -0.01 for every decision."""
        moved = self.places[:, AGENT] + MOVES[actions["GridWorld"].discrete[:, 0]]
        self.places[:, AGENT] = moved.clip(0, CELLS - 1)
        reached = (self.places == self.places[:, [AGENT]]).all(axis=2)
        won, fell = reached[:, GOAL], reached[:, PIT]
        return Outcome(1.0 * won - fell - 0.01, won | fell)

    def observe(self, behavior: str) -> Sequence[Array]:
        """Draw the grid from above."""
        grid = np.zeros((len(self.agents), CELLS, CELLS, 3), np.uint8)
        rows, columns = self.places[..., 0], self.places[..., 1]
        grid[self.agents[:, None], rows, columns, [PIT, GOAL, AGENT]] = 255
        return [grid.repeat(PIXELS, axis=2).repeat(PIXELS, axis=1)]

    def allowed(self, behavior: str) -> BoolArray:
        """Allow the moves that stay on the grid."""
        targets = self.places[:, [AGENT]] + MOVES
        inside: BoolArray = ((targets >= 0) & (targets < CELLS)).all(axis=2)
        return inside

    @staticmethod
    def script() -> Script:
        """Take the safe move that ends nearest to the goal."""

        def walk(behavior: str, decisions: Decisions) -> Actions:
            grid = decisions.observations[0][:, ::PIXELS, ::PIXELS]
            cells = grid.reshape(len(grid), -1, 3).argmax(axis=1)
            places = np.stack(np.divmod(cells, CELLS), axis=-1)
            targets = places[:, [AGENT]] + MOVES
            distances = np.square(targets - places[:, [GOAL]]).sum(axis=2)
            safe = decisions.masks & (targets != places[:, [PIT]]).any(axis=2)
            return discrete_actions(np.where(safe, distances, np.inf).argmin(axis=1))

        return walk
