"""Deep Q-learning (Mnih et al., 2015) for one discrete branch, with Boltzmann exploration."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import tensorflow as tf

from brainyard_example import DQNHyperparameters
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.optimize import Adam
from trainers.networks.policy_network import PolicyNetwork
from trainers.rollout.trajectory import Trajectory
from trainers.specs import Array

STEPS_PER_GRADIENT_STEP = 4


class Replay:
    """The newest steps, as one array for each field."""

    def __init__(self, sensors: int, size: int) -> None:
        names = [f"{side}_{i}" for side in ("seen", "next") for i in range(sensors)]
        names += ["action", "reward", "goes_on", "next_mask"]
        self.columns: dict[str, Array] = {f"replay/{name}": np.zeros(0) for name in names}
        self._size = size

    def add(self, trajectories: Sequence[Trajectory]) -> None:
        """Append the steps, and forget the oldest."""
        by_column = zip(*map(self._fields, trajectories), strict=True)
        for (name, old), new in zip(self.columns.items(), by_column, strict=True):
            self.columns[name] = np.concatenate([old, *new] if len(old) else new)[-self._size :]

    def sample(self, count: int, rng: np.random.Generator) -> list[Array]:
        """Draw steps, as columns in the order of `_fields`."""
        rows = rng.integers(len(self.columns["replay/action"]), size=count)
        return [column[rows] for column in self.columns.values()]

    def state_dict(self) -> dict[str, Array]:
        """Return the steps, for a checkpoint."""
        return self.columns

    def load_state_dict(self, arrays: Mapping[str, Array]) -> None:
        """Restore them."""
        self.columns = {name: arrays[name] for name in self.columns}

    @staticmethod
    def _fields(steps: Trajectory) -> list[Array]:
        goes_on = np.ones(steps.steps, np.float32)
        goes_on[-1] = steps.ending != "terminal"
        seen = [sensor[part] for part in np.s_[:-1, 1:] for sensor in steps.observations]
        next_masks = steps.next_masks.astype(np.float32)
        return [*seen, steps.discrete[:, 0], steps.total_rewards, goes_on, next_masks]


class DQNTrainer:
    """Fits the policy's logits, times the temperature, to one-step returns."""

    update_interval = 256

    def __init__(self, context: TrainerContext) -> None:
        spec, settings, self._rng = context.spec, context.settings, context.rng
        if spec.actions.continuous or len(spec.actions.branches) != 1:
            raise ValueError(f"it needs one discrete branch, and the game has {spec.actions}")
        self._own = cast(DQNHyperparameters, settings.hyperparameters)
        self._gamma = settings.signals["extrinsic"].gamma
        self.network = PolicyNetwork(spec, settings.network_settings, context.rng)
        self._target = PolicyNetwork(spec, settings.network_settings, context.rng)
        self._adam = Adam(self.network.trainable)
        self._replay = Replay(len(spec.observations), self._own.buffer_size)
        self._step = tf.function(self._gradient_step, autograph=False)
        self.parts, self.stores = [self._adam], [self._replay]

    def update(self, trajectories: Sequence[Trajectory], step: int) -> dict[str, float]:
        """Store the new steps, and learn against the network as it is now."""
        self._replay.add(trajectories)
        self._target.load_state_dict(self.network.state_dict())
        count = max(sum(each.steps for each in trajectories) // STEPS_PER_GRADIENT_STEP, 1)
        batches = (self._replay.sample(self._own.batch_size, self._rng) for _ in range(count))
        return {"Losses/Q Loss": float(np.mean([self._step(batch) for batch in batches]))}

    def _values(self, network: PolicyNetwork, seen: Sequence[Any], masks: Any) -> Any:
        distribution, _ = network.policy(seen, masks, masks[:, :0])
        return self._own.temperature * distribution.branches[0]

    def _gradient_step(self, batch: Sequence[Any]) -> Any:
        *seen, actions, rewards, goes_on, next_masks = batch
        before, after = seen[: len(seen) // 2], seen[len(seen) // 2 :]
        best = tf.reduce_max(self._values(self._target, after, next_masks), 1)
        with tf.GradientTape() as tape:
            values = self._values(self.network, before, tf.ones_like(next_masks))
            chosen = tf.gather(values, actions, batch_dims=1)
            loss = tf.reduce_mean(tf.square(rewards + self._gamma * goes_on * best - chosen))
        gradients = tape.gradient(loss, list(self.network.trainable.values()))
        self._adam.apply(gradients, self._own.learning_rate)
        return loss
