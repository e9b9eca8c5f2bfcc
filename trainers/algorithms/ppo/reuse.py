"""Which earlier steps an update under `auto` learns from again."""

from collections.abc import Sequence

import numpy as np

from trainers.algorithms.batch import RolloutBatch
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array


class ReusedSteps:
    """Keeps the last few buffers with their rewards [N, signals]."""

    def __init__(self) -> None:
        self._buffers: list[tuple[Sequence[Trajectory], Array]] = []
        self._expiring = 0  # buffers
        self._shapes: list[tuple[int, ...]] = []

    def clear(self) -> None:
        """Forget all steps."""
        self._buffers.clear()

    def add(self, batch: RolloutBatch, rewards: Array, count: int) -> None:
        """Keep a new buffer, and drop those that expired. The next update will have `count`."""
        del self._buffers[: self._expiring]
        if batch.shapes != self._shapes:  # POCA's grow with its groups
            self._shapes = batch.shapes
            self.clear()
        self._buffers.append((batch.trajectories, rewards))
        self._expiring = max(len(self._buffers) + 1 - count, 0)

    @property
    def expiring(self) -> int:
        """How many of the first trajectories are in their last update."""
        return sum(len(trajectories) for trajectories, _ in self._buffers[: self._expiring])

    def joined(self, length: int) -> tuple[RolloutBatch, Array]:
        """Return one batch, with the newest steps last, and its rewards."""
        buffers, rewards = zip(*self._buffers, strict=True)
        trajectories = [each for buffer in buffers for each in buffer]
        return RolloutBatch(trajectories, length), np.concatenate(rewards)
