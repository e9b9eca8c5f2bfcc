"""SAC's entropy coefficients, which are tuned towards a target entropy."""

import math
from collections.abc import Mapping

import keras
import numpy as np

from trainers.specs import ActionSpec, Array

LOG_ZERO = -1e9  # finite, and too large for a gradient step to move


class EntropyCoefficients:
    """The temperatures (alpha): one for each branch, then one for all continuous actions.

    They are outside the network, so that `initialize_from` does not copy them.
    """

    NAME = "log_entropy_coefficients"

    def __init__(self, actions: ActionSpec, initial: float) -> None:
        self._actions = actions
        count = len(actions.branches) + bool(actions.continuous)
        log = math.log(initial) if initial else LOG_ZERO
        self.logs = keras.Variable(np.full(count, log), dtype="float32")

    def by_tag(self) -> dict[str, float]:
        """Label the coefficients for TensorBoard."""
        values, branches, tags = np.exp(self.logs.numpy()), len(self._actions.branches), {}
        if branches:
            tags["Policy/Discrete Entropy Coeff"] = float(values[:branches].mean())
        if self._actions.continuous:
            tags["Policy/Continuous Entropy Coeff"] = float(values[-1])
        return tags

    def state_dict(self) -> dict[str, Array]:
        """Return a copy of their logarithms."""
        return {self.NAME: self.logs.numpy()}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        self.logs.assign(arrays[self.NAME])
