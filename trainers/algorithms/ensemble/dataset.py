"""The real steps of the current lesson, split into a training and a validation set."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainers.algorithms.batch import OpenEpisodes
from trainers.networks.policy_network import PolicyNetwork
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

PREFIX = "ensemble/store/"


class RealSteps(NamedTuple):
    """N real steps. Those of a trajectory are next to each other, in order."""

    states: Array  # [N, S]
    actions: Array  # [N, A]
    next_states: Array  # [N, S]
    rewards: Array  # [N]
    ended: Array  # [N], true for a terminal step and false for a time limit
    first: Array  # [N], of an episode
    last: Array  # [N], of a trajectory. The masks that followed are unknown.
    held_out: Array  # [N]

    def at(self, index: Array | slice) -> "RealSteps":
        """Select steps. The index's shape takes the place of N."""
        return RealSteps(*(field[index] for field in self))


def states_of(trajectory: Trajectory) -> Array:
    """Return a trajectory's states [T + 1, S]. The last repeats the masks of the one before."""
    masks = np.concatenate([trajectory.masks, trajectory.masks[-1:]])
    return np.concatenate([*trajectory.observations, masks], 1, dtype=np.float32)


class TransitionDataset:
    """Keeps the newest `capacity` steps, of which about `validation_share` are held out."""

    def __init__(
        self,
        network: PolicyNetwork,
        capacity: int,
        validation_share: float,
        rng: np.random.Generator,
    ) -> None:
        self._network, self._capacity, self._share = network, capacity, validation_share
        self._rng = rng
        self._episodes = OpenEpisodes[None]()
        spec = network.spec
        choices = sum(spec.actions.branches)
        self.state_size = sum(sensor.shape[0] for sensor in spec.observations) + choices
        self.action_size = spec.actions.continuous + choices
        states, actions = (np.zeros((0, n), "float32") for n in (self.state_size, self.action_size))
        self.steps = RealSteps(
            states, actions, states, np.zeros(0, "float32"), *np.zeros((4, 0), bool)
        )
        self.stage = 0

    def __len__(self) -> int:
        return len(self.steps.rewards)

    def begin_stage(self, stage: int) -> None:
        """Forget every step, since the curriculum has changed the game."""
        self.steps, self.stage = self.steps.at(slice(0)), stage

    def add(self, trajectories: Sequence[Trajectory]) -> None:
        """Put each trajectory wholly in one set, and drop the oldest steps that no longer fit."""
        pieces = [self._steps_of(trajectory) for trajectory in trajectories]
        held, total = int(self.steps.held_out.sum()), len(self)
        for index in self._rng.permutation(len(pieces)):
            steps = trajectories[index].steps
            if held < self._share * total:
                pieces[index].held_out[:] = True
                held += steps
            total += steps
        joined = RealSteps(*map(np.concatenate, zip(self.steps, *pieces, strict=True)))
        self.steps = joined.at(slice(-self._capacity, None))

    def add_recorded(self, episodes: Sequence[Trajectory], length: int) -> None:
        """Add a recording's episodes, whose actions are in the game's units, in short pieces."""
        pieces: list[Trajectory] = []
        for number, episode in enumerate(episodes, 1):
            sampled = np.asarray(self._network.from_game(episode.continuous))
            origin = episode.origin._replace(episode=-number)  # apart from those of the game
            pieces += episode._replace(origin=origin, continuous=sampled).split(length)
        self.add(pieces)

    def starts(self, *, held_out: bool, of_episodes: bool) -> Array:
        """Return one set's states [N, S]: all, or those that began an episode if it has any."""
        chosen = self.steps.held_out == held_out
        if of_episodes and (chosen & self.steps.first).any():
            chosen &= self.steps.first
        states: Array = self.steps.states[chosen]
        return states

    def state_dict(self) -> dict[str, Array]:
        """Return the steps and their stage. The arrays are never changed in place."""
        named = self.steps._asdict() | {"stage": np.array(self.stage)}
        return {PREFIX + name: array for name, array in named.items()}

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore what `state_dict` returned."""
        self.steps = RealSteps(*(arrays[PREFIX + name] for name in RealSteps._fields))
        self.stage = arrays[f"{PREFIX}stage"].item()

    def _steps_of(self, trajectory: Trajectory) -> RealSteps:
        network, states = self._network, states_of(trajectory)
        played = network.to_game(trajectory.continuous)
        actions = network.action_features(played, trajectory.discrete).numpy()
        ended, first, last, held_out = np.zeros((4, trajectory.steps), bool)
        ended[-1], last[-1] = trajectory.ending == "terminal", True
        if trajectory.origin.episode not in self._episodes:
            self._episodes[trajectory.origin.episode] = None
            first[0] = True
        rewards = trajectory.total_rewards
        return RealSteps(states[:-1], actions, states[1:], rewards, ended, first, last, held_out)
