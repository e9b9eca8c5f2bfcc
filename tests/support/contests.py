"""Games of two sides, for self-play and matches."""

from typing import ClassVar

import numpy as np

from trainers.envs.base import BehaviorId, BehaviorStep, Decisions, Endings, PlayerStep
from trainers.envs.lockstep import LockstepEnvironment
from trainers.envs.scenes.scene import Outcome, Scene, discrete_actions
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

BID = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1))
ANSWER = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(0, (2,)))


class Auction(LockstepEnvironment):
    """Each side has one agent, and every decision is a match that the higher bid wins."""

    def __init__(self, *sides, interrupted=False):
        super().__init__("Auction")
        self.sides, self.interrupted = [BehaviorId(*side) for side in sides], interrupted
        self.bids, self.restarts = [], 0

    def _restart(self):
        self.restarts += 1
        return self._show(None)

    def _advance(self, actions):
        bids = [actions[side].continuous.item() for side in self.sides]
        self.bids.append(bids)
        return self._show(np.sign(np.float32(bids) - np.float32(np.mean(bids))))

    def _show(self, rewards):
        seen, zero, steps = [np.zeros((1, 1), np.float32)], np.zeros(1, np.float32), []
        for i, side in enumerate(self.sides):
            endings = None
            if rewards is not None:
                endings = Endings([i], seen, rewards[i : i + 1], zero, np.full(1, self.interrupted))
            decisions = Decisions([i], seen, zero, zero, np.ones((1, 0), bool))
            steps.append(BehaviorStep(side, BID, decisions, endings))
        return PlayerStep(0, steps)


class Recall(Scene):
    """Two groups of two. Each agent is shown a sign, and names it at its last decision.

    The group with more right answers wins, and there is no other reward.
    """

    behaviors: ClassVar = {"Recall": ANSWER}
    default_agents = 64
    time_limit = 3
    teams = (0, 0, 1, 1)
    grouped = True

    def __init__(self, count, random):
        super().__init__(count, random)
        self.sign, self.age = np.zeros((2, len(self.agents)), int)

    def begin(self, agents, parameters):
        self.sign[agents], self.age[agents] = self.random.choice([-1, 1], len(agents)), 0

    def advance(self, actions):
        said = np.zeros(len(self.agents), int)
        for name, chosen in actions.items():
            said[self.agents_of(name)] = chosen.discrete[:, 0]
        self.age += 1
        over = self.age == self.time_limit
        right = (said == (self.sign > 0)).reshape(-1, 2, 2).sum(2)
        lead = np.sign(right - right[:, ::-1]).ravel().repeat(2)
        return Outcome(np.zeros(len(said)), over, group_rewards=over * lead)

    def observe(self, behavior):
        return [np.float32(self.sign * (self.age == 0))[:, None]]

    @staticmethod
    def script():
        return lambda _, decisions: discrete_actions(decisions.observations[0][:, 0] > 0)


class RedAndBlue(Recall):
    """The same with no wait, and a name for each side. Blue sees its signs reversed."""

    behaviors: ClassVar = {"Red": ANSWER, "Blue": ANSWER}
    time_limit = 1

    def agents_of(self, behavior):
        return np.flatnonzero(self.agents // 2 % 2 == (behavior == "Blue"))

    def observe(self, behavior):
        return [seen * (-1 if behavior == "Blue" else 1) for seen in super().observe(behavior)]
