"""Keep a rolling ball on a tilting platform, after Unity's 3DBall."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from trainers.envs.base import Actions, Decisions
from trainers.envs.scenes.canvas import AGENT, Canvas
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, continuous_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

SECONDS = 0.1  # between decisions
TURN = np.radians(2)  # what a full action adds to the tilt
MAX_TILT = np.radians(25)
START_TILT = np.radians(10)
HALF_WIDTH = 3.0
ROLLING = 5 / 7  # the share of gravity's pull that speeds up a solid ball, and does not spin it


class Balance(Scene):
    """The agent sees the tilt, and the ball's position and velocity, and turns the platform."""

    behaviors: ClassVar = {
        "Balance": BehaviorSpec((ObservationSpec((8,), "VectorSensor_size8"),), ActionSpec(2))
    }
    default_agents = 12
    default_parameters: ClassVar = {"gravity": 9.81}
    time_limit = 300

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        self.tilt, self.position, self.velocity = np.zeros((3, count, 2))
        self.gravity = np.zeros((count, 1))

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Put the ball at rest, off center, on a platform that is not level."""
        self.tilt[agents] = self.random.uniform(-START_TILT, START_TILT, (len(agents), 2))
        self.position[agents] = self.random.uniform(-1.5, 1.5, (len(agents), 2))
        self.velocity[agents] = 0
        self.gravity[agents, 0] = parameters.draw("gravity", len(agents))

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Reward 0.1 while the ball stays on, and -1 when it drops."""
        turn = TURN * actions["Balance"].continuous.clip(-1, 1)
        self.tilt = (self.tilt + turn).clip(-MAX_TILT, MAX_TILT)
        self.velocity += ROLLING * SECONDS * self.gravity * np.sin(self.tilt)
        self.position += SECONDS * self.velocity
        dropped = np.abs(self.position).max(axis=1) > HALF_WIDTH
        return Outcome(np.where(dropped, -1.0, 0.1), dropped)

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return the tilt (x, z), the ball's position (x, z, y) and its velocity (x, z, y)."""
        fall = -np.sin(self.tilt)
        height, climb = np.vecdot(fall, self.position), np.vecdot(fall, self.velocity)
        columns = self.tilt, self.position, height[:, None], self.velocity, climb[:, None]
        return [np.concatenate(columns, axis=1, dtype=np.float32)]

    def draw(self) -> Array:
        """Draw the platform from the front and from the side."""
        canvas = Canvas(-8 - 2.5j, 8 + 2.5j)
        for center, tilt, position in zip((-4, 4), self.tilt[0], self.position[0], strict=True):
            along = np.exp(-1j * tilt)
            canvas.line(center - HALF_WIDTH * along, center + HALF_WIDTH * along, width=0.3)
            canvas.disc(center + (position + 0.65j) * along, 0.5, AGENT)
        return canvas.pixels

    @staticmethod
    def script() -> Script:
        """Tilt against the ball's position and velocity."""

        def steer(behavior: str, decisions: Decisions) -> Actions:
            observed = decisions.observations[0]
            wanted = -0.08 * observed[:, 2:4] - 0.16 * observed[:, 5:7]
            return continuous_actions(((wanted - observed[:, :2]) / TURN).clip(-1, 1))

        return steer
