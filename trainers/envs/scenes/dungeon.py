"""Sacrifice one agent so that the others can escape, after Unity's DungeonEscape."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from trainers.envs.base import Actions, Decisions
from trainers.envs.scenes.canvas import AGENT, GOAL, OTHER, SOLID, Canvas
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, discrete_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

STAND, TO_DOOR, TO_DRAGON = range(3)
STRIDES = np.array([0, 1, -1])  # of those three moves
DRAGON, DOOR = -4, 4  # the cells at the ends of the corridor
GROUP_SIZE = 3
DEATH_PENALTY = 0.1


class Dungeon(Scene):
    """A group of three, between a dragon and a door that is locked for as long as it lives.

    The first to reach the dragon dies with it, and so is gone before the group is rewarded. By its
    own rewards, each agent does best to wait for another to go.
    """

    behaviors: ClassVar = {
        "Dungeon": BehaviorSpec(
            (ObservationSpec((3,), "VectorSensor_size3"),), ActionSpec(branches=(3,))
        )
    }
    default_agents = 24
    time_limit = 30
    teams = (0,) * GROUP_SIZE
    grouped = True

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        self.cell = np.zeros((len(self.agents) // GROUP_SIZE, GROUP_SIZE), int)
        self.dead = np.zeros(self.cell.shape, bool)

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Stand near the middle, with the dragon alive."""
        self.cell.flat[agents] = self.random.integers(-1, 2, len(agents))
        self.dead.flat[agents] = False

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Penalize the agent that dies, and reward the group with 1 when any of it walks out."""
        moves = actions["Dungeon"].discrete.reshape(-1, GROUP_SIZE)
        self.cell = (self.cell + STRIDES[moves] * ~self.dead).clip(DRAGON, DOOR)
        unlocked = self.dead.any(1, keepdims=True)
        fighting = (self.cell == DRAGON) & ~unlocked
        dying = fighting & (fighting.cumsum(1) == 1)
        self.dead |= dying
        escaped = (unlocked & (self.cell == DOOR)).any(1).repeat(GROUP_SIZE)
        return Outcome(
            np.where(dying.ravel(), -DEATH_PENALTY, 0),
            dying.ravel() | escaped,
            group_rewards=escaped * 1.0,
        )

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return its place from -1 to 1, and flags: the door is open, it is nearest the dragon."""
        observed = np.empty((*self.cell.shape, 3), np.float32)
        observed[..., 0] = self.cell / DOOR
        observed[..., 1] = self.dead.any(1, keepdims=True)
        observed[..., 2] = self.cell.argmin(1)[:, None] == np.arange(GROUP_SIZE)
        return [observed.reshape(-1, 3)]

    def draw(self) -> Array:
        """Draw the corridor, the living agents, and the dragon or else the open door."""
        canvas, unlocked = Canvas(DRAGON - 1 - 1.5j, DOOR + 1 + 1.5j), self.dead[0].any()
        canvas.line(DOOR - 1.2j, DOOR + 1.2j, width=0.8, color=GOAL if unlocked else SOLID)
        if not unlocked:
            canvas.disc(DRAGON, 0.8, OTHER)
        for lane in np.flatnonzero(~self.dead[0]):
            canvas.disc(self.cell[0, lane] + 0.8j * (lane - 1), 0.3, AGENT)
        return canvas.pixels

    @staticmethod
    def script() -> Script:
        """Send the nearest to the dragon, and the others to the door."""

        def escape(behavior: str, decisions: Decisions) -> Actions:
            return discrete_actions(np.where(decisions.observations[0][:, 2], TO_DRAGON, TO_DOOR))

        return escape
