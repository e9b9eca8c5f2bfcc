"""One update's trajectories, joined into flat arrays and divided into sequences."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from trainers.networks.normalizer import Normalizer, OddInput
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

OPEN_EPISODES = 2**14  # an episode can vanish between two pieces, so the oldest are forgotten


Value = TypeVar("Value")


class OpenEpisodes(OrderedDict[int, Value]):
    """What is carried from one piece of an episode to the next, by episode."""

    def __setitem__(self, episode: int, value: Value) -> None:
        super().__setitem__(episode, value)
        if len(self) > OPEN_EPISODES:
            self.popitem(last=False)


class Transitions(NamedTuple):
    """N steps in any order. Observations stay in their tables, so that images are not copied."""

    observations: Sequence[Array]  # per sensor, [rows, *shape], raw
    rows: Array  # [N], what each step saw
    next_rows: Array  # [N], what followed
    continuous: Array  # [N, continuous], as sampled
    discrete: Array  # [N, branches]
    ended: Array  # [N], true if the episode terminated
    rewards: Array  # [N], from the game


def has_dense_rewards(trajectories: Sequence[Trajectory]) -> bool:
    """Return whether most steps earn another reward than the step before."""
    rewards = np.concatenate([each.total_rewards for each in trajectories])
    return bool(np.count_nonzero(np.diff(rewards)) > len(rewards) / 2)


def update_normalizer(normalizer: Normalizer, trajectories: Sequence[Trajectory]) -> list[OddInput]:
    """Add the trajectories' observations to the running moments, and return what was odd."""
    return normalizer.update(
        {
            sensor: np.concatenate([each.observations[sensor] for each in trajectories])
            for sensor in normalizer.moments
        }
    )


class RolloutBatch:
    """N steps from P trajectories, in S sequences of up to T steps.

    Nothing is stored padded. `steps` [S, T] points to each sequence's steps, repeating the last
    where `loss_mask` [S, T] is false. Observations have N + P rows, as each trajectory has a final
    one: `rows` [N] gives the row that a step saw, and the next row is what followed.
    """

    def __init__(self, trajectories: Sequence[Trajectory], length: int) -> None:
        def joined(field: str) -> Array:
            return np.concatenate([getattr(trajectory, field) for trajectory in trajectories])

        self.trajectories = trajectories
        by_sensor = zip(*(trajectory.observations for trajectory in trajectories), strict=True)
        self.observations = [np.concatenate(pieces) for pieces in by_sensor]
        self.masks = joined("masks").astype(np.float32)
        self.continuous, self.discrete = joined("continuous"), joined("discrete")
        self.log_probs = joined("log_probs")
        self.rewards = joined("total_rewards")

        self.episodes = [trajectory.origin.episode for trajectory in trajectories]
        self.endings = np.array([trajectory.ending for trajectory in trajectories])
        sizes = np.array([trajectory.steps for trajectory in trajectories])
        ends = sizes.cumsum()
        self.last_steps = ends - 1  # [P]
        self.last = np.zeros(ends[-1], bool)
        self.last[self.last_steps] = True
        self.rows = np.arange(ends[-1]) + np.arange(len(sizes)).repeat(sizes)

        counts = np.ceil(sizes / length).astype(np.intp)
        self.owners = np.arange(len(sizes)).repeat(counts)  # [S], each sequence's trajectory
        place = np.arange(counts.sum()) - (counts.cumsum() - counts)[self.owners]
        starts = (ends - sizes)[self.owners] + place * length
        steps = starts[:, None] + np.arange(length)
        self.loss_mask = steps < ends[self.owners, None]
        self.steps = np.minimum(steps, self.last_steps[self.owners, None])
        self.memory = joined("memory")[starts]  # [S, M]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of one step's observation, for each sensor."""
        return [values.shape[1:] for values in self.observations]

    @cached_property
    def by_episode(self) -> tuple[Array, Array]:
        """An order of the steps [N] that joins each episode's pieces, and where they end [N]."""
        episodes = np.repeat(self.episodes, np.diff(self.last_steps, prepend=-1))
        order = np.argsort(episodes, kind="stable")
        return order, np.append(np.diff(episodes[order]) != 0, True)

    def bootstraps(self, ignore_done: Array) -> Array:
        """Return whether each trajectory's last observation has a value [P, signals]."""
        bootstraps: Array = (self.endings != "terminal")[:, None] | ignore_done
        return bootstraps

    def transitions(self, sensors: int | None = None) -> Transitions:
        """List the steps one by one, with the observations of the first `sensors` sensors."""
        ended = np.zeros_like(self.last)
        ended[self.last_steps] = self.endings == "terminal"
        seen = self.observations[:sensors], self.rows, self.rows + 1
        return Transitions(*seen, self.continuous, self.discrete, ended, self.rewards)

    def sequence_steps(self, sequences: Array) -> tuple[Array, Array]:
        """Map sequence numbers [K, B] to their steps and their loss mask, both [K, B * T]."""
        steps = self.steps[sequences].reshape(len(sequences), -1)
        return steps, self.loss_mask[sequences].reshape(steps.shape).astype(np.float32)

    def observed(self, steps: Array) -> list[Array]:
        """Gather each sensor's observations for an array of steps."""
        rows = self.rows[steps]
        return [values.take(rows, axis=0) for values in self.observations]
