"""Policies that know nothing: one acts at random, and one stays idle."""

from collections.abc import Sequence

import numpy as np

from trainers.envs.base import first_actions, random_actions
from trainers.policies.snapshot import Agents, Decision
from trainers.specs import ActionSpec, Array, BoolArray, FloatArray


class RandomPolicy:
    """Draws evenly from -1 to 1, and from each branch's allowed choices."""

    version = memory_size = 0

    def __init__(self, actions: ActionSpec, rng: np.random.Generator) -> None:
        self._actions, self._rng = actions, rng

    def decide(
        self,
        observations: Sequence[Array],
        masks: BoolArray,
        memory: FloatArray,
        agents: Agents | None = None,
    ) -> Decision:
        """Choose an action for each of N agents."""
        return Decision.without_log_probs(random_actions(self._actions, masks, self._rng), memory)


class IdlePolicy:
    """Takes zeros, and the first allowed choice of each branch."""

    version = memory_size = 0

    def __init__(self, actions: ActionSpec) -> None:
        self._actions = actions

    def decide(
        self,
        observations: Sequence[Array],
        masks: BoolArray,
        memory: FloatArray,
        agents: Agents | None = None,
    ) -> Decision:
        """Choose an action for each of N agents."""
        return Decision.without_log_probs(first_actions(self._actions, masks), memory)
