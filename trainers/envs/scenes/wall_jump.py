"""Vault a wall with one of two behaviors, after Unity's WallJump."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from trainers.envs.base import Actions, Decisions, Statistic
from trainers.envs.scenes.canvas import AGENT, OTHER, Canvas
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, discrete_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

SMALL, BIG = "SmallWallJump", "BigWallJump"
STAND, FORWARD, BACK = range(3)
DRIVES = np.array([0.0, 1.0, -1.0])  # of those three moves

SECONDS = 0.2  # between decisions
GRAVITY = 9.81
THRUST = 3.0  # the acceleration at full drive
DRAG = 0.3  # the share of its speed that a runner loses in a second
MAX_WIND = 0.3  # as an acceleration
SPRING = 4.0  # the upward speed of a standing jump, which clears about 0.8
VAULT = 0.9  # the upward speed that each unit of running speed adds
RUN_UP = 5.0  # the shortest track, in wall heights

BODY = ObservationSpec((6,), "VectorSensor_size6")


class WallJump(Scene):
    """Each episode brings a small or a big wall, and the agent switches to its behavior.

    A jump turns running speed into height, and costs half of that speed. A high wall therefore
    takes a long run with no jump in it, and then one jump at the right place. Getting close earns
    nothing, so a policy has to learn this on lower walls first.
    """

    behaviors: ClassVar = {
        SMALL: BehaviorSpec((BODY,), ActionSpec(branches=(3, 2))),
        BIG: BehaviorSpec((BODY, ObservationSpec((1,), "WindSensor")), ActionSpec(1, (2,))),
    }
    default_agents = 24
    default_parameters: ClassVar = {"small_wall_height": 3.0, "big_wall_height": 5.0}
    time_limit = 60

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        self.big = np.zeros(count, bool)
        self.wall, self.wind = np.zeros((2, count))
        self.distance, self.speed, self.height, self.climb = np.zeros((4, count))

    def agents_of(self, behavior: str) -> Array:
        """List the agents that face this behavior's wall."""
        return np.flatnonzero(self.big == (behavior == BIG))

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Stand at the start of a track that suits the wall. Only big walls have wind."""
        self.big[agents] = big = self.random.random(len(agents)) < 0.5
        for name, facing in ("small_wall_height", agents[~big]), ("big_wall_height", agents[big]):
            self.wall[facing] = parameters.draw(name, len(facing)).clip(min=0)
        self.wind[agents] = big * self.random.uniform(-MAX_WIND, MAX_WIND, len(agents))
        track = RUN_UP * self.wall[agents]
        self.distance[agents] = track * self.random.uniform(1, 1.25, len(agents))
        self.speed[agents] = self.height[agents] = self.climb[agents] = 0

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Reward 1 for crossing the wall and -0.01 for every decision."""
        drive, jump = self._controls(actions)
        grounded = self.height == 0
        self.speed += grounded * SECONDS * (THRUST * drive + self.wind - DRAG * self.speed)
        leaping = grounded & jump
        self.climb[leaping] = SPRING + VAULT * self.speed[leaping].clip(min=0)
        self.speed[leaping] /= 2

        self.height = (self.height + SECONDS * (self.climb - GRAVITY * SECONDS / 2)).clip(min=0)
        self.climb = (self.height > 0) * (self.climb - GRAVITY * SECONDS)
        self.distance = (self.distance - SECONDS * self.speed).clip(min=0)

        # The wall stops a runner dead, while a jumper slides along it and may yet reach the top.
        at_wall = self.distance == 0
        crossed = at_wall & (self.height >= self.wall)
        self.speed[at_wall & (self.height == 0)] = 0
        statistics = [
            Statistic(f"WallJump/{'Big' if big else 'Small'} Height Cleared", float(wall))
            for big, wall in zip(self.big[crossed], self.wall[crossed], strict=True)
        ]
        return Outcome(crossed - 0.01, crossed, statistics)

    def _controls(self, actions: Mapping[str, Actions]) -> tuple[Array, Array]:
        """Turn both behaviors' actions into a drive from -1 to 1 and a jump flag, each [N]."""
        drive, jump = np.zeros(len(self.agents)), np.zeros(len(self.agents), bool)
        if small := actions.get(SMALL):
            drive[~self.big], jump[~self.big] = DRIVES[small.discrete[:, 0]], small.discrete[:, 1]
        if big := actions.get(BIG):
            drive[self.big], jump[self.big] = big.continuous[:, 0].clip(-1, 1), big.discrete[:, 0]
        return drive, jump

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return distance, speed, height, climb and wall height in fifths, and 1 on the ground."""
        lengths = [self.distance, self.speed, self.height, self.climb, self.wall]
        body = np.array([*lengths, self.height == 0], np.float32).T
        body[:, :5] /= 5
        if behavior == SMALL:
            return [body]
        return [body, (self.wind[:, None] / MAX_WIND).astype(np.float32)]

    def draw(self) -> Array:
        """Draw the track from the side."""
        canvas = Canvas(-32 - 1j, 2 + 11j)
        canvas.line(-32 - 0.5j, 2 - 0.5j, width=1)
        canvas.line(1, 1 + 1j * self.wall[0], width=1, color=OTHER)
        canvas.disc(-self.distance[0] + 1j * (self.height[0] + 0.5), 0.5, AGENT)
        return canvas.pixels

    @staticmethod
    def script() -> Script:
        """Run flat out, and jump when the wall is less than two decisions away."""

        def vault(behavior: str, decisions: Decisions) -> Actions:
            distance, speed = decisions.observations[0][:, :2].T
            jump = distance <= 2 * SECONDS * speed
            if behavior == SMALL:
                return discrete_actions(np.full(len(jump), FORWARD), jump)
            return Actions(np.ones((len(jump), 1), np.float32), jump[:, None].astype(np.int32))

        return vault
