"""A policy that knows nothing."""

from collections.abc import Sequence

import numpy as np

from trainers.envs.base import random_actions
from trainers.policies.snapshot import Decision
from trainers.specs import ActionSpec, Array, BoolArray, FloatArray


class RandomPolicy:
    """Draws evenly from -1 to 1, and from each branch's allowed choices."""

    version = memory_size = 0

    def __init__(self, actions: ActionSpec, rng: np.random.Generator) -> None:
        self._actions, self._rng = actions, rng

    def decide(
        self, observations: Sequence[Array], masks: BoolArray, memory: FloatArray
    ) -> Decision:
        """Choose an action for each of N agents."""
        actions = random_actions(self._actions, masks, self._rng)
        log_probs = np.zeros((len(masks), sum(each.shape[1] for each in actions)), np.float32)
        return Decision(actions, actions.continuous, log_probs, memory)
