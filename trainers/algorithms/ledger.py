"""The bookkeeping that every trainer needs: its buffer, its snapshots and its last good state."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from trainers.algorithms.trainer import Trainer
from trainers.arrays import Array
from trainers.errors import GameError
from trainers.events import Updated
from trainers.networks.convert import convert_policy
from trainers.rollout.policy import Snapshot
from trainers.rollout.trajectory import Trajectory

logger = logging.getLogger(__name__)

FAILURES_IN_A_ROW = 5
PRIMING_STEPS = 256


class Ledger:
    """Takes trajectories, has a trainer learn from each full buffer, and publishes snapshots.

    `add` and `take` may run during an `update` on another thread. `snapshot` and `arrays` are
    replaced whole, and only by finite values.
    """

    def __init__(self, behavior: str, trainer: Trainer, device: str) -> None:
        self.trainer, self.network = trainer, trainer.network
        self._behavior, self._device = behavior, device
        self._parts = [trainer.network, *trainer.parts]
        self._length = self.network.settings.sequence_length
        self._trajectories: list[Trajectory] = []
        self._held = self._failures = 0
        self.snapshot = Snapshot(-1, convert_policy(self.network), {})
        self._publish(self._current_arrays())

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Replace these of `arrays`, such as all from a checkpoint, or only the network's.

        A part whose settings have since given it other shapes starts afresh.
        """
        for part in self._parts:
            own = part.arrays()
            found = {name: arrays.get(name, array) for name, array in own.items()}
            if misfits := [name for name in own if found[name].shape != own[name].shape]:
                logger.warning(
                    "%s: %s no longer fits, and starts afresh.", self._behavior, misfits[0]
                )
            else:
                part.assign(found)
        for store in self.trainer.stores:
            if store.arrays().keys() <= arrays.keys():
                store.assign(arrays)
        self._publish(self._current_arrays())

    def saved(self) -> dict[str, Array]:
        """Give all that a checkpoint must hold. No update may be running."""
        stored = (store.arrays().items() for store in self.trainer.stores)
        return self.arrays | {name: array for items in stored for name, array in items}

    def add(self, trajectory: Trajectory) -> None:
        """Put a trajectory in the buffer. As in ML-Agents, its padding counts too."""
        self._trajectories.append(trajectory)
        self._held += math.ceil(trajectory.steps / self._length) * self._length
        if self._held >= min(PRIMING_STEPS, self.trainer.quota):
            self._prime()

    @property
    def ready(self) -> bool:
        """Tell whether the buffer has reached the trainer's quota."""
        return self._held >= max(self.trainer.quota, 1)

    @property
    def is_empty(self) -> bool:
        """Tell whether the buffer holds no steps."""
        return not self._trajectories

    def take(self) -> list[Trajectory]:
        """Empty the buffer, for an update."""
        self._prime()
        taken, self._trajectories, self._held = self._trajectories, [], 0
        return taken

    def compile(self) -> None:
        """Compile the update ahead of time. It changes nothing."""
        with tf.device(self._device):
            self.trainer.compile()

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated | None:
        """Learn from a buffer. If that yields a non-finite value, undo it and return None."""
        versions = np.concatenate([trajectory.versions for trajectory in trajectories])
        lag = {"Policy/Lag": float(self.snapshot.version - versions.mean())}
        with tf.device(self._device), np.errstate(all="ignore"):
            if self.trainer.normalizes_first:
                self._normalize(trajectories)
            report = self.trainer.update(trajectories, step)
            if not self.trainer.normalizes_first:
                self._normalize(trajectories)
        arrays = self._current_arrays()
        if all(np.isfinite(array).all() for array in arrays.values()):
            self._failures = 0
            self._publish(arrays)
            return replace(report, scalars={**report.scalars, **lag})
        for part in self._parts:
            part.assign(self.arrays)
        self._failures += 1
        problem = f"The update of {self._behavior!r} at step {step} gave NaN or infinite values"
        if self._failures == FAILURES_IN_A_ROW:
            raise GameError(
                f"{problem}, the {FAILURES_IN_A_ROW}th in a row. Lower the learning rate or the "
                "size of the rewards, or set normalize, then resume."
            )
        logger.warning("%s, and was rolled back.", problem)
        return None

    def _prime(self) -> None:
        """Start a blank normalizer, or the first update would learn from inputs of any scale."""
        if self._needs_priming:
            self._normalize(self._trajectories)
            self._publish(self._current_arrays())

    def _normalize(self, trajectories: Sequence[Trajectory]) -> None:
        normalizer = self.network.normalizer
        normalizer.update(
            {
                index: np.concatenate([each.observations[index] for each in trajectories])
                for index in normalizer.moments
            }
        )

    def _current_arrays(self) -> dict[str, Array]:
        return {name: array for part in self._parts for name, array in part.arrays().items()}

    def _publish(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self._needs_priming = self.network.normalizer.is_blank
        variables = self.network.policy_variables
        policy = {n: arrays[n] if n in arrays else v.numpy() for n, v in variables.items()}
        self.snapshot = Snapshot(self.snapshot.version + 1, self.snapshot.graph, policy)
