"""The bookkeeping that every trainer needs: its buffer, its snapshots and its last good state."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import Trainer
from trainers.algorithms.batch import update_normalizer
from trainers.errors import GameError
from trainers.events import Updated
from trainers.networks.export.convert import convert_policy
from trainers.networks.transfer import with_raw_moments
from trainers.networks.xla_cache import save_entries
from trainers.policies.snapshot import Snapshot
from trainers.policies.teacher import Teacher
from trainers.rollout.reward_limiter import RewardLimiter
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

logger = logging.getLogger(__name__)

FAILURES_IN_A_ROW = 5
NORMALIZER_START_STEPS = 256


class PolicyVersion(NamedTuple):
    """A policy for acting, and the trainer's arrays from which it was taken."""

    snapshot: Snapshot
    arrays: dict[str, Array]

    @property
    def policy_arrays(self) -> dict[str, Array]:
        """The arrays from which another run can take up this policy."""
        return {
            name: array
            for name, array in self.arrays.items()
            if name in self.snapshot.arrays or name.startswith("normalizer/")
        }


class TrainerState:
    """Takes trajectories, has a trainer learn from each full buffer, and publishes snapshots.

    `add` and `take` may run during an `update` on another thread. `snapshot` and `arrays` are
    replaced whole, and only by finite values.
    """

    def __init__(self, behavior: str, trainer: Trainer, device: str) -> None:
        self.trainer, self.network = trainer, trainer.network
        self._behavior, self.device = behavior, device
        self._limit_rewards = RewardLimiter()
        self._parts = [trainer.network, *trainer.parts, self._limit_rewards]
        self._length = self.network.settings.sequence_length
        self._trajectories: list[Trajectory] = []
        self._buffered_steps = self._failures = 0
        self._warned: set[object] = set()
        self._held: tuple[PolicyVersion, int] | None = None  # with the update interval
        self._latest = PolicyVersion(Snapshot(-1, convert_policy(self.network), {}), {})
        self._publish(self._current_arrays())

    @property
    def snapshot(self) -> Snapshot:
        """The latest policy."""
        return self._latest.snapshot

    @property
    def arrays(self) -> dict[str, Array]:
        """The latest arrays of the network and the trainer's parts."""
        return self._latest.arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Load saved arrays: a whole checkpoint's, or only a network's. The rest stay as they are.

        If a part's shapes differ from the saved ones, as after resizing curiosity's network, that
        whole part starts afresh.
        """
        arrays = with_raw_moments(arrays, self.network.spec)
        for part in self._parts:
            own = part.state_dict()
            found = {name: arrays.get(name, array) for name, array in own.items()}
            if misfits := [name for name in own if found[name].shape != own[name].shape]:
                logger.warning(
                    "%s: %s no longer fits, and starts afresh.", self._behavior, misfits[0]
                )
            else:
                part.load_state_dict(found)
        for store in self.trainer.stores:
            if store.state_dict().keys() <= arrays.keys():
                store.load_state_dict(arrays)
        self._publish(self._current_arrays())

    def saved(self) -> dict[str, Array]:
        """Return all that a checkpoint must hold. No update may be running."""
        stored = (store.state_dict().items() for store in self.trainer.stores)
        arrays = {**self.snapshot.arrays, **self.arrays}
        return arrays | {name: array for items in stored for name, array in items}

    def add(self, trajectory: Trajectory) -> None:
        """Put a trajectory in the buffer. As in ML-Agents, its padding counts too."""
        self._trajectories.append(trajectory)
        self._buffered_steps += trajectory.padded_steps(self._length)
        if self._buffered_steps >= min(NORMALIZER_START_STEPS, self.trainer.update_interval):
            self._start_normalizer()

    @property
    def ready(self) -> bool:
        """Whether the buffer holds enough steps for an update."""
        interval = self._held[1] if self._held else self.trainer.update_interval
        return self._buffered_steps >= max(interval, 1)

    @property
    def acting(self) -> PolicyVersion:
        """The policy that the game is to play with."""
        return self._held[0] if self._held else self._latest

    def release(self) -> None:
        """Make the latest policy the acting one, if `fixed_lag` was holding it back."""
        self._held = None

    @property
    def is_empty(self) -> bool:
        """Whether the buffer holds no steps."""
        return not self._trajectories

    def take(self, *, fixed_lag: bool = False) -> list[Trajectory]:
        """Empty the buffer, for an update.

        With `fixed_lag`, `acting` stays the current policy until the next `take`, even if the
        update ends sooner. What is played then never depends on how long the update took.
        """
        self._start_normalizer()
        self._held = (self._latest, self.trainer.update_interval) if fixed_lag else None
        taken, self._trajectories, self._buffered_steps = self._trajectories, [], 0
        return taken

    def compile(self) -> None:
        """Compile the update ahead of time. It changes nothing."""
        with tf.device(self.device):
            self.trainer.compile()
        save_entries()

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated | None:
        """Learn from a buffer. If that yields a non-finite value, undo it and return None."""
        versions = np.concatenate([trajectory.versions for trajectory in trajectories])
        lags = np.where(versions == Teacher.version, 0, self.snapshot.version - versions)
        lag = {"Policy/Lag": float(lags.mean())}
        trajectories, outlier = self._limit_rewards(trajectories)
        if outlier:
            self._warn_once("reward", outlier)
        with tf.device(self.device), np.errstate(all="ignore"):
            if self.trainer.normalizes_first:
                self._update_normalizer(trajectories)
            report = self.trainer.update(trajectories, step)
            if not self.trainer.normalizes_first:
                self._update_normalizer(trajectories)
        arrays = self._current_arrays()
        if all(np.isfinite(array).all() for array in arrays.values()):
            self._failures = 0
            self._publish(arrays)
            return replace(report, scalars={**report.scalars, **lag})
        for part in self._parts:
            part.load_state_dict(self.arrays)
        self._failures += 1
        problem = f"The update of {self._behavior!r} at step {step} gave NaN or infinite values"
        if self._failures == FAILURES_IN_A_ROW:
            raise GameError(
                f"{problem}, the {FAILURES_IN_A_ROW}th in a row. Lower the learning rate or the "
                "size of the rewards, or set normalize, then resume."
            )
        logger.warning("%s, and was rolled back.", problem)
        return None

    def _start_normalizer(self) -> None:
        """Give a blank normalizer the buffered steps, so that even the first update is scaled."""
        if self._normalizer_is_blank:
            self._update_normalizer(self._trajectories)
            self._publish(self._current_arrays())

    def _update_normalizer(self, trajectories: Sequence[Trajectory]) -> None:
        for index, kind, description in update_normalizer(self.network.normalizer, trajectories):
            sensor = self.network.spec.observations[index]
            self._warn_once(
                (index, kind), f"Sensor {index} ({sensor.name or sensor}) {description}."
            )

    def _warn_once(self, key: object, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            logger.warning("%s: %s", self._behavior, message)

    def _current_arrays(self) -> dict[str, Array]:
        return {name: array for part in self._parts for name, array in part.state_dict().items()}

    def _publish(self, arrays: dict[str, Array]) -> None:
        self._normalizer_is_blank = self.network.normalizer.is_blank
        variables = self.network.policy_variables
        policy = {n: arrays[n] if n in arrays else v.numpy() for n, v in variables.items()}
        version, graph = self.snapshot.version + 1, self.snapshot.graph
        snapshot = Snapshot(version, graph, policy, self.network.exploration)
        self._latest = PolicyVersion(snapshot, arrays)
