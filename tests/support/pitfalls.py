"""Small scenes, for the stand-in player, whose results are easy to misread."""

from typing import ClassVar

import numpy as np

from trainers.envs.base import BehaviorId, Statistic
from trainers.envs.scenes.scene import Outcome, Scene, discrete_actions
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec


def spec(choices):
    return BehaviorSpec((ObservationSpec((2,)),), ActionSpec(0, (choices,)))


class Signs(Scene):
    """Each step shows every agent a new sign. `outcome` pays for the choices made on seeing it."""

    default_agents = 32

    def __init__(self, count, random):
        super().__init__(count, random)
        self.sign, self.age = np.zeros((2, len(self.agents)), int)

    def begin(self, agents, parameters):
        self.sign[agents], self.age[agents] = self.random.integers(2, size=len(agents)), 0
        self.values = {name: parameters.draw(name, 1)[0] for name in self.default_parameters}

    def advance(self, actions):
        [chosen] = actions.values()
        self.age += 1
        outcome = self.outcome(chosen.discrete[:, 0])
        self.sign = self.random.integers(2, size=len(self.agents))
        return outcome

    def observe(self, behavior):
        return [np.float32(np.column_stack([2 * self.sign - 1, self.age / self.time_limit]))]

    @staticmethod
    def script():
        return lambda _, decisions: discrete_actions(decisions.observations[0][:, 0] > 0)


class Goal(Signs):
    """Two right signs in a row earn 1 at once, 9 times in 10. All else waits for the time limit."""

    behaviors: ClassVar = {"Goal": spec(2)}
    time_limit = 60

    def outcome(self, chosen):
        self.on_track = (chosen == self.sign) & ((self.age == 1) | getattr(self, "on_track", False))
        won = self.on_track & (self.age == 2) & (self.random.random(len(chosen)) < 0.9)
        return Outcome(won.astype(float), won)


class Farm(Signs):
    """Naming a sign earns 0.25. A third choice earns `loophole`, whatever the sign."""

    behaviors: ClassVar = {"Farm": spec(3)}
    default_parameters: ClassVar = {"loophole": 0}
    time_limit = 4

    def outcome(self, chosen):
        rewards = np.where(chosen == 2, self.values["loophole"], (chosen == self.sign) / 4)
        return Outcome(rewards, self.age == self.time_limit)


class MendedFarm(Farm):
    """The same as a later build, in which the loophole is closed for good."""

    def outcome(self, chosen):
        self.values = {"loophole": 0}
        return super().outcome(chosen)


class Chaser(Signs):
    """A pounce on the sign's side is a catch, which earns 1 and ends the episode.

    The other two choices only follow the prey, which is out of reach after 4 steps. Following on
    the sign's side is paid as shaping, and earns more in the long run.

    Catches are reported as a mean, and escapes as a `Sum`.
    """

    behaviors: ClassVar = {"Chaser": spec(4)}
    time_limit = 8

    def outcome(self, chosen):
        caught, follows = (chosen == self.sign) & (self.age <= 4), chosen == 2 + self.sign
        over = caught | (self.age == self.time_limit)
        statistics = [Statistic("Chaser/Caught", float(each)) for each in caught[over]]
        statistics += [Statistic("Chaser/Escapes", 1.0, "sum")] * int(sum(over & ~caught))
        statistics += [Statistic("Reward/Catch", float(caught.sum()), "sum")]
        statistics += [Statistic("Reward/Follow", follows.sum() / 2, "sum")]
        return Outcome(caught + follows / 2, over, statistics)


class Duel(Signs):
    """Who alone names the second sign wins. Good players draw, and every step costs 0.001."""

    behaviors: ClassVar = {"Duel": spec(2)}
    time_limit = 2
    teams = (0, 1)

    def outcome(self, chosen):
        right, over = (chosen == self.sign).reshape(-1, 2).astype(float), self.age == 2
        return Outcome(over * (right - right[:, ::-1]).ravel() - 0.001, over)


class Penalty(Signs):
    """A goalie that names the sign earns a draw, and any other loses. It can never win."""

    behaviors: ClassVar = {"Striker": spec(2), "Goalie": spec(2)}
    default_agents, time_limit, teams = 128, 1, (0, 1)

    @classmethod
    def behavior_ids(cls):
        return [BehaviorId("Striker", 0), BehaviorId("Goalie", 1)]

    def agents_of(self, behavior):
        return self.agents[behavior == "Goalie" :: 2]

    def advance(self, actions):
        goals = (actions["Goalie"].discrete[:, 0] != self.sign[1::2]).astype(float)
        return Outcome(np.column_stack([goals, -goals]).ravel(), np.ones(len(self.agents), bool))


class Race(Duel):
    """Two teams whose agents have nothing to do with each other."""

    def outcome(self, chosen):
        return Outcome((chosen == self.sign) / 2, self.age == 2)


class Lost(Signs):
    """A maze whose goal is never found. The game ends it after 1,000 steps, with a penalty."""

    behaviors: ClassVar = {"Lost": spec(2)}
    time_limit = 2000

    def outcome(self, chosen):
        self.chosen, over = chosen, self.age == 1000
        return Outcome(np.where(over, -1, -0.001), over)

    def observe(self, behavior):
        return [
            super().observe(behavior)[0] + np.float32(getattr(self, "chosen", 0)).reshape(-1, 1)
        ]


class Perch(Scene):
    """A balancing task that is solved already: only a steady push to one side makes it fall."""

    behaviors: ClassVar = {"Perch": BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1))}
    default_agents, time_limit, script = 16, 20, None

    def __init__(self, count, random):
        super().__init__(count, random)
        self.position = np.zeros(len(self.agents))

    def begin(self, agents, parameters):
        self.position[agents] = 0

    def advance(self, actions):
        self.position += actions["Perch"].continuous[:, 0] / 10
        return Outcome(np.ones(len(self.agents)), abs(self.position) > 1)

    def observe(self, behavior):
        return [np.float32(self.position[:, None])]
