"""Unity's PushBlock and Hallway, re-created from the numbers in its Release 21 scenes.

`python -m benchmarks unity-models` checks that Unity's own models score in them.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from benchmarks.games import physics
from trainers.envs.base import Actions
from trainers.envs.scenes.canvas import AGENT, GOAL, OTHER, Canvas
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, discrete_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

STACK = 3  # observations, oldest first
Box = list[float]


def box(
    center: Sequence[float],
    half: Sequence[float],
    tag: int = -1,
    *,
    mass: float = 0,
    drag: float = 0,
    grip: float = 1.2,
    touched_by: int = -1,
) -> Box:
    """Make a row for `physics`. With no mass it is fixed. A touch by row `touched_by` ends play."""
    return [*center, *half, tag, mass and 1 / mass, drag, grip, touched_by + 1, 0, 0, 0]


def fence(x: float, z: float, top: float, tag: int) -> list[Box]:
    """Make four thick walls whose inner faces are at ±x and ±z."""
    walls = [((side * (x + 2), top - 5, 0), (2, 5, z + 4)) for side in (-1, 1)]
    walls += [((0, top - 5, side * (z + 2)), (x + 4, 5, 2)) for side in (-1, 1)]
    return [box(center, half, tag) for center, half in walls]


def moves(speed: float, degrees: float) -> Array:
    """List each action's push ahead, push right and turn, in one physics step.

    The actions are: nothing, forward, back, turn right, turn left, left and right.
    """
    ahead, right, turn = np.diag([speed, 0.75 * speed, np.radians(degrees) * physics.DT])
    return np.array([0 * ahead, ahead, -ahead, turn, -turn, -right, right])


def ray_angles(widest: float, each_side: int) -> Array:
    """List a sensor's rays as Unity does: the middle, then right and left, going outwards."""
    places = [0, *(sign * ray for ray in range(1, each_side + 1) for sign in (1, -1))]
    return np.radians(widest) / each_side * np.array(places)


def stacked(name: str, size: int) -> ObservationSpec:
    """Describe a stacked sensor."""
    return ObservationSpec((STACK * size,), f"StackingSensor_size{STACK}_{name}")


class RayScene(Scene):
    """One agent in each arena. An episode that runs to its time limit costs 1 in all."""

    period: ClassVar[int]  # physics steps in a decision
    actions: ClassVar[Array]
    rows: ClassVar[int]  # boxes in an arena

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        (spec,) = self.behaviors.values()
        self.boxes = np.zeros((count, self.rows, physics.VZ + 1))
        self.states = np.zeros((count, physics.FLOOR + 1))
        self.elapsed = np.zeros(count)  # as a share of the time limit
        self._stacks = [np.zeros((count, *each.shape), np.float32) for each in spec.observations]

    @abstractmethod
    def arrange(self, agent: int) -> None:
        """Set an arena's boxes and state for a new episode."""

    @abstractmethod
    def sense(self, agents: Array) -> Sequence[Array]:
        """Read each sensor once."""

    @abstractmethod
    def payoff(self, triggers: Array) -> Array:
        """Return each agent's reward for touching the box in that row."""

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Arrange the arenas. As in Unity, they idle until the next round of decisions."""
        for agent in agents:
            self.arrange(agent)
        self.elapsed[agents] = 0
        for stack in self._stacks:
            stack[agents] = 0
        self._play(agents, self.random.integers(self.period, size=len(agents)), 0 * agents)

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Repeat each action until the next decision."""
        (chosen,) = actions.values()
        steps = np.full(len(self.agents), self.period)
        costs, triggers = self._play(self.agents, steps, chosen.discrete[:, 0])
        return Outcome((triggers > 0) * self.payoff(triggers) - costs, triggers > 0)

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return the stacked sensors."""
        return self._stacks

    @staticmethod
    def script() -> Script:
        """Walk ahead. Good play in these games is that of Unity's models."""
        return lambda _, decisions: discrete_actions(np.ones(len(decisions.ids)))

    def _play(self, agents: Array, steps: Array, actions: Array) -> tuple[Array, Array]:
        moves = self.actions[actions]
        taken, triggers = physics.advance(self.boxes, self.states, agents, steps, moves)
        costs = taken / (self.period * self.time_limit)
        self.elapsed[agents] += costs
        for stack, newest in zip(self._stacks, self.sense(agents), strict=True):
            size = stack.shape[1] // STACK
            stack[agents] = np.hstack([stack[agents, size:], newest.reshape(len(agents), size)])
        return costs, triggers


class PushBlock(RayScene):
    """Push a block to the goal strip, for 5. Unity's benchmark is 4.5."""

    behaviors: ClassVar = {
        "PushBlock": BehaviorSpec(
            (stacked("OffsetRayPerceptionSensor", 35), stacked("RayPerceptionSensor", 35)),
            ActionSpec(branches=(7,)),
        )
    }
    default_agents, time_limit, period, rows = 32, 1000, 5, 7
    actions, angles = moves(3.0, 200), ray_angles(90, 3)

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        self.states[:, physics.YAW], self.states[:, physics.GRAVITY] = np.pi, 2.5 * 9.81

    def arrange(self, agent: int) -> None:
        """Place the block, then the agent, clear of the goal, its last place and each other."""
        yaw = self.states[agent, physics.YAW]  # which the agent keeps
        last = self.boxes[agent, 0, [physics.X, physics.Z]]
        taken = [(last, 2.5 + 0.5 * (abs(np.sin(yaw)) + abs(np.cos(yaw))))]
        while len(taken) < 3:
            place = self.random.uniform(-6.25, 6.25, 2)
            if place[1] > -5.85 and all(abs(place - other).max() > room for other, room in taken):
                taken.append((place, 3.5))
        (block_x, block_z), (x, z) = taken[1][0], taken[2][0]
        self.boxes[agent] = [
            box((x, 1, z), (0.5, 0.5, 0.5), mass=10, drag=4, grip=0.6),
            box((block_x, 1, block_z), (1, 0.375, 1), 0, mass=10, drag=0.5, grip=0.6),
            box((0, -0.005, -10.5), (12.5, 1.5, 2.15), 1, touched_by=1),
            *fence(12.5, 12.5, 1.5, 2),
        ]

    def sense(self, agents: Array) -> Sequence[Array]:
        """Cast rays above the block and at its height."""
        arenas = self.boxes, self.states, agents
        return [physics.look(*arenas, self.angles, height, 3) for height in (1.5, 0.0)]

    def payoff(self, triggers: Array) -> Array:
        """Pay 5 for the goal."""
        return np.full(len(triggers), 5.0)

    def draw(self) -> Array:
        """Draw the first arena from above."""
        canvas = Canvas(-13 - 13j, 13 + 13j)
        agent, block, goal = (complex(*row[[physics.X, physics.Z]]) for row in self.boxes[0, :3])
        ahead = 0.5j * np.exp(-1j * self.states[0, physics.YAW])
        canvas.line(goal - 12.5, goal + 12.5, width=4.3, color=GOAL)
        canvas.line(*12.75 * np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j, -1 - 1j]), width=0.5)
        canvas.line(block - 1, block + 1, width=2, color=OTHER)
        canvas.line(agent - ahead, agent + ahead, width=1, color=AGENT)
        return canvas.pixels


class Hallway(RayScene):
    """Pass a sign, and step on the matching pad for 1, or the other for -0.1. Benchmark 0.7."""

    behaviors: ClassVar = {
        "Hallway": BehaviorSpec(
            (stacked("RayPerceptionSensor", 35), stacked("VectorSensor_size1", 1)),
            ActionSpec(branches=(5,)),
        )
    }
    default_agents, time_limit, period, rows = 16, 500, 6, 10
    actions, angles = moves(1.5, 150), ray_angles(70, 2)

    def arrange(self, agent: int) -> None:
        """Draw the sign, its place, the pads' sides and the agent's start."""
        uniform, (sign, flipped) = self.random.uniform, self.random.integers(2, size=2)
        pads = [
            box(center, half, tag, touched_by=0)
            for tag, x in enumerate((7, -7) if flipped else (-7, 7))
            for center, half in (
                ((x, 0.5, 22.29), (2, 0.05, 2)),
                ((x, 2.5, 24.79), (2.04, 2, 0.57)),
            )
        ]
        self.boxes[agent] = [
            box((uniform(-3, 3), 1.5, uniform(-20, -10)), (0.5, 0.5, 0.5), mass=25, drag=2),
            box((uniform(-3, 3), 2.5, uniform(-5, 5)), (2, 2, 0.5), 2 + sign),
            *pads,
            *fence(9.5, 24.75, 3.5, 4),
        ]
        self.states[agent] = uniform(0, 2 * np.pi), 0, 6 / 25, 2 * 9.81, 0.5

    def sense(self, agents: Array) -> Sequence[Array]:
        """Cast rays, and read the clock."""
        rays = physics.look(self.boxes, self.states, agents, self.angles, 0.0, 5)
        return [rays, np.minimum(self.elapsed[agents], 1)]

    def payoff(self, triggers: Array) -> Array:
        """Compare the pad's tag with the sign's."""
        tags = self.boxes[..., physics.TAG]
        return np.where(tags[self.agents, triggers] == tags[:, 1] - 2, 1.0, -0.1)
