"""Keep a ball in play for longer than the other side, after Unity's Tennis."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from trainers.envs.base import Actions, Decisions
from trainers.envs.scenes.canvas import AGENT, GOAL, OTHER, Canvas
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, discrete_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

STAND, RIGHT, LEFT = range(3)
STRIDE = 0.3  # on a court that is 2 wide
STRIDES = np.array([0, STRIDE, -STRIDE])  # of those three moves
FLIGHT = 3  # decisions from one racket to the other
AIM = 0.5  # how far from the middle the edge of a racket sends the ball
SCATTER = 0.8  # the most that chance adds to that
ENDS = np.arange(2)


class Tennis(Scene):
    """Two teams of one, who share a policy. Each moves a racket along its end of a court."""

    behaviors: ClassVar = {
        "Tennis": BehaviorSpec(
            (ObservationSpec((6,), "VectorSensor_size6"),), ActionSpec(branches=(3,))
        )
    }
    default_agents = 32
    default_parameters: ClassVar = {"reach": 0.3}
    time_limit = 60
    teams = (0, 1)

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        courts = len(self.agents) // 2
        self.rackets = np.zeros((courts, 2))
        self.ball, self.drift, self.reach = np.zeros((3, courts))
        self.receiver, self.flight_left = np.zeros((2, courts), int)

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Serve to either side, from the middle of the other's end."""
        courts = agents[::2] // 2
        self.rackets[courts] = self.random.uniform(-0.5, 0.5, (len(courts), 2))
        self.reach[courts] = parameters.draw("reach", len(courts))
        self.receiver[courts] = self.random.integers(2, size=len(courts))
        self.ball[courts] = 0
        self._strike(courts, aim=np.zeros(len(courts)))

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Reward -1 for missing the ball and 1 to the other side."""
        moves = actions["Tennis"].discrete.reshape(-1, 2)
        self.rackets = (self.rackets + STRIDES[moves]).clip(-1, 1)
        self.ball += self.drift
        self.flight_left -= 1
        offset = self.ball - np.where(self.receiver, self.rackets[:, 1], self.rackets[:, 0])
        arrived = self.flight_left == 0
        missed = arrived & (np.abs(offset) >= self.reach)
        rewards = missed[:, None] * np.where(self.receiver[:, None] == ENDS, -1.0, 1.0)
        returned = np.flatnonzero(arrived & ~missed)
        self.receiver[returned] ^= 1
        self._strike(returned, AIM * offset[returned] / self.reach[returned])
        return Outcome(rewards.ravel(), missed.repeat(2))

    def _strike(self, courts: Array, aim: Array) -> None:
        target = (aim + self.random.uniform(-SCATTER, SCATTER, len(courts))).clip(-1, 1)
        self.drift[courts] = (target - self.ball[courts]) / FLIGHT
        self.flight_left[courts] = FLIGHT

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return its racket, the other, and the ball's place, drift, direction and flight left."""
        observed = np.empty((len(self.ball), 2, 6), np.float32)
        observed[..., 0], observed[..., 1] = self.rackets, self.rackets[:, ::-1]
        observed[..., 2], observed[..., 3] = self.ball[:, None], self.drift[:, None] / STRIDE
        observed[..., 4] = self.receiver[:, None] == ENDS
        observed[..., 5] = self.flight_left[:, None] / FLIGHT
        return [observed.reshape(-1, 6)]

    def draw(self) -> Array:
        """Draw the court from above."""
        canvas, ends = Canvas(-2.3 - 1.4j, 2.3 + 1.4j), (-2, 2)
        canvas.line(-1.4j, 1.4j, width=0.02)
        for end, racket, color in zip(ends, self.rackets[0], (AGENT, OTHER), strict=True):
            edges = racket - self.reach[0], racket + self.reach[0]
            canvas.line(*(end + 1j * edge for edge in edges), width=0.1, color=color)
        across = ends[self.receiver[0]] * (1 - 2 * self.flight_left[0] / FLIGHT)
        canvas.disc(across + 1j * self.ball[0], 0.08, GOAL)
        return canvas.pixels

    @staticmethod
    def script() -> Script:
        """Follow the ball. Running to where it will land is better."""

        def follow(behavior: str, decisions: Decisions) -> Actions:
            observed = decisions.observations[0]
            gap = observed[:, 2] - observed[:, 0]
            return discrete_actions(np.abs(gap[:, None] - STRIDES).argmin(1))

        return follow
