"""Which earlier steps an update under `auto` learns from again."""

from collections import deque
from itertools import chain
from typing import NamedTuple

import numpy as np

from trainers.algorithms.batch import OpenEpisodes, RolloutBatch
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

BUFFERS_REUSED = 3  # beside the new one
OPENING_BUFFERS = 3  # the openings that are kept would fill this many first buffers


class Rewarded(NamedTuple):
    """A trajectory with its rewards [T, signals]."""

    trajectory: Trajectory
    rewards: Array


class ReusedSteps:
    """Keeps the last few buffers, and the last episodes' first trajectories, or *openings*.

    Once episodes are long, a few buffers hold hardly any opening. The policy then drifts there
    unchecked, until a walker that runs well can no longer set off.
    """

    def __init__(self, first_buffer: int, horizon: int) -> None:
        self._buffers: deque[list[Rewarded]] = deque(maxlen=BUFFERS_REUSED + 1)
        self._openings: deque[Rewarded] = deque(maxlen=OPENING_BUFFERS * first_buffer // horizon)
        self._begun = OpenEpisodes[bool]()
        self._shapes: list[tuple[int, ...]] = []

    def clear(self) -> None:
        """Forget all steps."""
        self._buffers.clear()
        self._openings.clear()

    def add(self, batch: RolloutBatch, rewards: Array) -> None:
        """Keep a new buffer in place of the oldest."""
        if batch.shapes != self._shapes:  # POCA's grow with its groups
            self._shapes = batch.shapes
            self.clear()
        new = list(map(Rewarded, batch.trajectories, np.split(rewards, batch.last_steps[:-1] + 1)))
        self._buffers.append(new)
        for each, episode, ending in zip(new, batch.episodes, batch.endings, strict=True):
            if not self._begun.pop(episode, False):
                self._openings.append(each)
            if ending == "horizon":
                self._begun[episode] = True

    @property
    def expiring(self) -> int:
        """How many of the first trajectories are in their last update."""
        return len(self._buffers[0]) if len(self._buffers) == self._buffers.maxlen else 0

    def joined(self, length: int, with_openings: bool) -> tuple[RolloutBatch, Array]:
        """Return one batch, with the newest steps last, and its rewards.

        Openings from an earlier lesson are left out, as it may have paid for other things.
        """
        pieces = list(chain(*self._buffers))
        if with_openings:
            recent = {id(each) for each in pieces}
            stage = max(each.trajectory.origin.stage for each in pieces)
            pieces[self.expiring : self.expiring] = [
                _detached(each)
                for each in self._openings
                if id(each) not in recent and each.trajectory.origin.stage == stage
            ]
        trajectories, rewards = zip(*pieces, strict=True)
        return RolloutBatch(trajectories, length), np.concatenate(rewards)


def _detached(opening: Rewarded) -> Rewarded:
    """Give it an episode of its own, since the later pieces of its episode do not follow it."""
    origin = opening.trajectory.origin
    alone = opening.trajectory._replace(origin=origin._replace(episode=-1 - origin.episode))
    return Rewarded(alone, opening.rewards)
