"""A game that costs almost nothing, whose agents come and go, to put strain on the trainer."""

from collections.abc import Mapping, Sequence

import numpy as np

from trainers.envs.base import Actions, BehaviorId, BehaviorStep, Decisions, Endings, PlayerStep
from trainers.settings.parameters import Sampler
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

INPUTS = 32
SPEC = BehaviorSpec((ObservationSpec((INPUTS,)),), ActionSpec(continuous=2))


class Churn:
    """An `Environment` of one player, with noise for observations and rewards.

    An agent lives for `lifetime` decisions on average, and one with a new id takes its place.
    The share `vanishing` of agents leave with no ending.
    """

    def __init__(
        self, behaviors: Sequence[str], agents: int, lifetime: float, vanishing: float = 0.0
    ) -> None:
        self._random = np.random.default_rng(0)
        self._behaviors, self._agents = behaviors, agents
        self._lifetime, self._vanishing = lifetime, vanishing
        self.ids_used = self.decisions = 0
        self.reset()

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Ignore them, as a game does that reads none."""

    def poll(self, timeout: float) -> Sequence[PlayerStep]:
        """Replace some agents, and ask for everyone's decision."""
        return [PlayerStep(0, [self._step(behavior) for behavior in self._behaviors])]

    def act(self, player: int, actions: Mapping[BehaviorId, Actions]) -> None:
        """Count the actions."""
        self.decisions += sum(len(each.continuous) for each in actions.values())

    def reset(self) -> None:
        """Remove every agent."""
        self._ids = {behavior: np.zeros(0, int) for behavior in self._behaviors}

    def close(self) -> None:
        """Do nothing, since nothing is held."""

    def _step(self, behavior: str) -> BehaviorStep:
        ids = self._ids[behavior]
        leaving = self._random.random(len(ids)) < 1 / self._lifetime
        ended = ids[leaving & (self._random.random(len(ids)) >= self._vanishing)]
        newcomers = self.ids_used + np.arange(self._agents - np.count_nonzero(~leaving))
        self.ids_used += len(newcomers)
        self._ids[behavior] = ids = np.concatenate([ids[~leaving], newcomers])

        decisions = Decisions(ids.tolist(), *self._noise(len(ids)), np.ones((len(ids), 0), bool))
        endings = Endings(ended.tolist(), *self._noise(len(ended)), np.zeros(len(ended), bool))
        return BehaviorStep(BehaviorId(behavior), SPEC, decisions, endings if len(ended) else None)

    def _noise(self, count: int) -> tuple:
        """Return observations, rewards and group rewards."""
        observations = self._random.random((count, INPUTS), np.float32)
        return [observations], self._random.random(count, np.float32), np.zeros(count, np.float32)
