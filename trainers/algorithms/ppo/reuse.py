"""Which earlier steps an update under `auto` learns from again."""

from collections import deque

import numpy as np

from trainers.algorithms.batch import RolloutBatch
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

BUFFERS = 4  # the new one among them


class ReusedSteps:
    """Keeps the last few buffers with their rewards [N, signals]."""

    def __init__(self) -> None:
        self._buffers = deque[tuple[list[Trajectory], Array]](maxlen=BUFFERS)
        self._shapes: list[tuple[int, ...]] = []

    def clear(self) -> None:
        """Forget all steps."""
        self._buffers.clear()

    def add(self, batch: RolloutBatch, rewards: Array) -> None:
        """Keep a new buffer in place of the oldest."""
        if batch.shapes != self._shapes:  # POCA's grow with its groups
            self._shapes = batch.shapes
            self.clear()
        self._buffers.append((list(batch.trajectories), rewards))

    @property
    def expiring(self) -> int:
        """How many of the first trajectories are in their last update."""
        return len(self._buffers[0][0]) if len(self._buffers) == BUFFERS else 0

    def joined(self, length: int) -> tuple[RolloutBatch, Array]:
        """Return one batch, with the newest steps last, and its rewards."""
        buffers, rewards = zip(*self._buffers, strict=True)
        trajectories = [each for buffer in buffers for each in buffer]
        return RolloutBatch(trajectories, length), np.concatenate(rewards)
