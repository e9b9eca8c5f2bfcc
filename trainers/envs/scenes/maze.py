"""Find the one reward in a maze, far beyond the reach of random play, after Unity's Pyramids."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from trainers.envs.base import Actions, Decisions
from trainers.envs.scenes import canvas as colors
from trainers.envs.scenes.canvas import Canvas
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, discrete_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

LAYOUT = (
    "S..#...#.",
    ".#.#.#.#.",
    ".#...#...",
    ".#######.",
    "...#.....",
    ".#.#.###.",
    ".#.#..G#.",
)
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))

_MARKS = {(y, x): mark for y, row in enumerate(LAYOUT) for x, mark in enumerate(row) if mark != "#"}
_CELLS = {place: number for number, place in enumerate(_MARKS)}
START, GOAL = (list(_MARKS.values()).index(mark) for mark in "SG")
LEADS_TO = np.array(  # [cells, moves]; a move into a wall leads nowhere
    [[_CELLS.get((y + dy, x + dx), cell) for dy, dx in MOVES] for (y, x), cell in _CELLS.items()]
)


class Maze(Scene):
    """The goal is 24 moves from the start, and there is no other reward."""

    behaviors: ClassVar = {
        "Maze": BehaviorSpec(
            (ObservationSpec((len(LEADS_TO),), f"VectorSensor_size{len(LEADS_TO)}"),),
            ActionSpec(branches=(len(MOVES),)),
        )
    }
    default_agents = 32
    time_limit = 50

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        self.cell = np.full(count, START)

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Go back to the start."""
        self.cell[agents] = START

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Reward 1 for reaching the goal, which ends the episode."""
        self.cell = LEADS_TO[self.cell, actions["Maze"].discrete[:, 0]]
        arrived = self.cell == GOAL
        return Outcome(arrived.astype(float), arrived)

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return the agent's cell, one-hot."""
        return [np.eye(len(LEADS_TO), dtype=np.float32)[self.cell]]

    def draw(self) -> Array:
        """Draw the walls, the goal and the agent."""
        canvas = Canvas(-0.5 + (0.5 - len(LAYOUT)) * 1j, len(LAYOUT[0]) - 0.5 + 0.5j)
        for y, x in np.argwhere(np.array([*map(list, LAYOUT)]) == "#"):
            canvas.line(x - 0.5 - y * 1j, x + 0.5 - y * 1j, width=1)
        for cell, color in (GOAL, colors.GOAL), (self.cell[0], colors.AGENT):
            y, x = list(_CELLS)[cell]
            canvas.disc(x - y * 1j, 0.35, color)
        return canvas.pixels

    @staticmethod
    def script() -> Script:
        """Take the shortest way."""
        distances = np.full(len(LEADS_TO), np.inf)
        for _ in LEADS_TO:
            distances[GOAL] = 0
            distances = np.minimum(distances, distances[LEADS_TO].min(1) + 1)
        best = distances[LEADS_TO].argmin(1)

        def walk(behavior: str, decisions: Decisions) -> Actions:
            return discrete_actions(best[decisions.observations[0].argmax(1)])

        return walk
