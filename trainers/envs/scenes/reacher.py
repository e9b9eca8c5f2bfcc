"""Follow moving targets with two long arms: Unity's Reacher, at the size of its Crawler."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from trainers.envs.base import Actions, Decisions
from trainers.envs.scenes.canvas import AGENT, GOAL, OTHER, Canvas
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, continuous_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

ARMS, JOINTS = 2, 10
MAX_BEND = 0.6  # radians, at each joint
SERVO = 0.3  # the share of the way to its commanded angle that a joint turns in a decision
ORBIT = 0.1  # the radius of a target's path, in arm lengths
MAX_SPIN = 0.1  # radians of that path in a decision


class Reacher(Scene):
    """An action sets the angle that each joint turns toward. Points are complex numbers."""

    behaviors: ClassVar = {
        "Reacher": BehaviorSpec(
            (ObservationSpec((158,), "VectorSensor_size158"),), ActionSpec(ARMS * JOINTS)
        )
    }
    default_agents = 10
    time_limit = 100

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        self.angles, self.turns, self.commands = np.zeros((3, count, ARMS, JOINTS))
        self.links = np.ones((count, ARMS, JOINTS), complex)  # directions
        self.centers, self.spokes, self.spins, self.hand_moves = np.zeros((4, count, ARMS), complex)

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Stretch the arms out, with each target circling somewhere to its arm's left."""
        self.angles[agents] = self.turns[agents] = self.commands[agents] = 0
        self.links[agents], self.hand_moves[agents] = 1, 0
        low, high = (0.6, 0.3, -np.pi, -MAX_SPIN), (0.85, 1.5, np.pi, MAX_SPIN)
        reach, bearing, phase, spin = self.random.uniform(low, high, (ARMS, len(agents), 4)).T
        self.centers[agents] = reach * np.exp(1j * bearing)
        self.spokes[agents], self.spins[agents] = ORBIT * np.exp(1j * phase), np.exp(1j * spin)

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Reward 0.1 a decision, less a tenth of the hands' mean distance from the targets."""
        before = self.links.sum(axis=2) / JOINTS
        self.commands[:] = actions["Reacher"].continuous.clip(-1, 1).reshape(-1, ARMS, JOINTS)
        self.turns = SERVO * (MAX_BEND * self.commands - self.angles)
        self.angles += self.turns
        self.links = np.exp(1j * self.angles.cumsum(axis=2))
        self.spokes *= self.spins
        hands = self.links.sum(axis=2) / JOINTS
        self.hand_moves = hands - before
        distances = np.abs(self.centers + self.spokes - hands).sum(axis=1) / ARMS
        return Outcome(0.1 * (1 - distances), np.zeros(len(self.agents), bool))

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return 79 numbers for each arm: 7 for each joint, and 9 about the hand and the target."""
        ends = self.links.cumsum(axis=2) / JOINTS
        targets = self.centers + self.spokes
        gaps = targets - ends[..., -1]
        points = np.stack([gaps, targets, self.spokes * (self.spins - 1), self.hand_moves], axis=2)
        planar = [part.view(float) for part in (ends, points, self.links)]
        parts = [self.angles, *planar, self.turns, self.commands, np.abs(gaps)[..., None]]
        return [np.concatenate(parts, axis=2, dtype=np.float32).reshape(len(self.agents), -1)]

    def draw(self) -> Array:
        """Draw both arms and their targets."""
        canvas = Canvas(-1.1 - 1.1j, 1.1 + 1.1j)
        targets = self.centers[0] + self.spokes[0]
        for links, target, color in zip(self.links[0], targets, (AGENT, OTHER), strict=True):
            canvas.disc(target, 0.05, GOAL)
            canvas.line(0, *links.cumsum() / JOINTS, width=0.03, color=color)
        return canvas.pixels

    @staticmethod
    def script() -> Script:
        """Turn each joint by damped least squares, so that the hand closes its gap."""

        def reach(behavior: str, decisions: Decisions) -> Actions:
            observed = decisions.observations[0].reshape(len(decisions.ids), ARMS, -1)
            angles, gaps = observed[..., :JOINTS], observed[..., 3 * JOINTS : 3 * JOINTS + 2, None]
            ends = observed[..., JOINTS : 3 * JOINTS].astype(float).view(complex)
            pivots = np.insert(ends[..., :-1], 0, 0, axis=2)
            swings = 1j * (ends[..., -1:] - pivots)  # how the hand moves as each joint turns
            jacobian = np.stack([swings.real, swings.imag], axis=2)
            damped = jacobian @ jacobian.mT + 0.05 * np.eye(2)
            turns = (jacobian.mT @ np.linalg.solve(damped, gaps))[..., 0]
            commands = ((angles + turns / SERVO) / MAX_BEND).clip(-1, 1)
            return continuous_actions(commands.reshape(len(observed), -1))

        return reach
