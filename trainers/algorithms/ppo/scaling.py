"""Two ways to make PPO independent of the rewards' unit."""

from collections.abc import Mapping

import numpy as np

from trainers.algorithms.returns import discounted_sums
from trainers.networks.actor_critic import ValueHeads
from trainers.networks.normalizer import deviations, merge_moments, new_moments
from trainers.specs import Array

POPART_RATE = 0.1  # of each update's returns in the running moments
MIN_DEVIATION = 0.01  # as a share of the returns' size, for when they have stopped varying


class RewardNormalizer:
    """Divides rewards by the running deviation of their discounted sums."""

    def __init__(self) -> None:
        self._moments = new_moments(1)

    def __call__(self, rewards: Array, gamma: float, last: Array) -> Array:
        """Take rewards [N] into account, and scale them."""
        self._moments = merge_moments(self._moments, discounted_sums(rewards, gamma, last)[:, None])
        count, mean, variance = self._moments
        # The mean counts as one more deviation, so that sums which never vary have a scale too.
        scaled: Array = rewards / deviations(variance + mean**2 / count)
        return scaled

    def state_dict(self) -> dict[str, Array]:
        """Return the moments."""
        return {"returns": self._moments}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        self._moments = arrays["returns"]


class PopArt:
    """Has the critic predict standardized returns (van Hasselt et al., 2016).

    When the running moments change, the value heads are rescaled to keep their predictions.
    Until the first reward the deviation is 0, so every value and advantage is exactly 0.
    """

    def __init__(self, heads: ValueHeads, signals: int) -> None:
        self._heads = heads
        self._moments = np.zeros((3, signals))  # updates, mean and mean square

    def update(self, returns: Array) -> None:
        """Take returns [N, signals] into account."""
        updates, mean, square = self._moments
        deviation, rate = self._deviation, np.maximum(1 / (updates + 1), POPART_RATE)
        new_mean = mean + rate * (returns.mean(0) - mean)
        new_square = square + rate * (np.square(returns).mean(0) - square)
        self._moments = np.stack([updates + 1, new_mean, new_square])
        self._heads.rescale(deviation / self._divisor, (mean - new_mean) / self._divisor)

    def normalize(self, returns: Array) -> Array:
        """Turn returns [..., signals] into the critic's targets."""
        targets: Array = (returns - self._moments[1]) / self._divisor
        return targets

    def denormalize(self, outputs: Array) -> Array:
        """Turn the critic's outputs [..., signals] into values."""
        values: Array = outputs * self._deviation + self._moments[1]
        return values

    def state_dict(self) -> dict[str, Array]:
        """Return the moments."""
        return {"popart": self._moments}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        self._moments = arrays["popart"]

    @property
    def _deviation(self) -> Array:
        _, mean, square = self._moments
        deviation: Array = np.sqrt(np.maximum(square - mean**2, MIN_DEVIATION**2 * square))
        return deviation

    @property
    def _divisor(self) -> Array:
        return deviations(self._deviation**2)
