"""What both kinds of SAC share: filling the replay buffer, and pacing the gradient steps."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import Stateful, TrainerContext, first_step
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.metrics import UpdateMetrics, report_update
from trainers.algorithms.optimize import LoopResult, stack_capacity
from trainers.algorithms.ppo.trainer import FLOORS
from trainers.algorithms.rewards.providers import RewardProviders
from trainers.algorithms.sac.replay_buffer import ReplayBuffer, ReplaySample
from trainers.events import Updated
from trainers.networks.policy_network import PolicyNetwork
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import SACHyperparameters
from trainers.specs import Array

logger = logging.getLogger(__name__)

FEWEST_STEPS, MOST_STEPS = 32, 256  # gradient steps in an update
# An update needs at most this many weights times batch size times gradient steps to make the cost
# of publishing its policy negligible. So a large network takes fewer steps in each update.
WORK = 2**30
FRESH_SHARE = 0.1  # the most of the stored steps that are played between two updates
# A resume without its replay buffer first plays this share of the lost steps, up to this many.
REFILL_SHARE, LONGEST_REFILL = 0.1, 10_000


class UpdateRatio:
    """Decides when an update runs, from the steps added to the replay buffer.

    It keeps no state and reads no clock, which lets a seed repeat a run.
    """

    def __init__(self, settings: SACHyperparameters, weights: int, most: int = MOST_STEPS) -> None:
        self._settings = settings
        self._most = min(max(WORK // (weights * settings.batch_size), FEWEST_STEPS), most)

    def update_interval(self, stored: int) -> int:
        """Return the steps to collect for the next update: few at first, then more."""
        steps_per_update, capacity = self._settings.steps_per_update, self._settings.buffer_size
        wanted = max(FRESH_SHARE * min(stored, capacity), FEWEST_STEPS * steps_per_update)
        steps = min(wanted, self._most * steps_per_update, capacity / 2)
        return max(math.ceil(steps), self._settings.batch_size - stored)

    def learning_starts(self, lost: int) -> int:
        """Return the steps to collect before learning, if a resume dropped `lost` steps."""
        refill = min(int(REFILL_SHARE * lost), LONGEST_REFILL, self._settings.buffer_size)
        return max(self._settings.buffer_init_steps, refill, 0)


def steps_due(before: int, after: int, steps_per_update: float) -> int:
    """Count the gradient steps that are due as the step count goes from `before` to `after`.

    Both count from where learning starts, so they are negative while the buffer first fills.
    """
    return math.floor(max(after, 0) / steps_per_update) - math.floor(
        max(before, 0) / steps_per_update
    )


class ReplayTrainer(ABC):
    """Fills the replay buffer, and takes one gradient step for each `steps_per_update` steps.

    Each sampled sequence comes with the `lookahead` steps that followed it.
    """

    normalizes_first = True
    largest_stack, longest_update = 128, MOST_STEPS

    def __init__(
        self,
        context: TrainerContext,
        network: PolicyNetwork,
        *,
        lookahead: int = 0,
        saved_bytes: int | None = None,
    ) -> None:
        settings, sac = context.settings, context.settings.hyperparameters
        assert isinstance(sac, SACHyperparameters)
        if settings.max_steps != "auto" and sac.buffer_init_steps >= settings.max_steps:
            logger.warning(
                "%s: buffer_init_steps is not below max_steps, so it won't learn.", context.behavior
            )
        self._context, self._sac, self.network = context, sac, network
        self._length, self._lookahead = settings.network_settings.sequence_length, lookahead
        self._buffer = ReplayBuffer(
            context.behavior, context.spec, network.memory_size, sac.buffer_size, saved_bytes
        )
        self._signals = RewardProviders(context, network)
        weights = sum(math.prod(variable.shape) for variable in network.trainable.values())
        self._ratio = UpdateRatio(sac, weights, self.longest_update)
        self._sequences = sac.batch_size // self._length  # in a minibatch
        rows = self._sequences * (self._length + lookahead + 1)
        self._capacity = stack_capacity(context.spec, rows, self.largest_stack)
        self._unpadded_share = 1.0  # of the latest sequences, the rest being padding
        self.parts: list[Stateful] = [*self._signals.models.values()]
        self.stores: Sequence[Stateful] = [self._buffer] if sac.save_replay_buffer else []

    @property
    def update_interval(self) -> int:
        """Buffered steps, padding included, that trigger an update."""
        return round(self._ratio.update_interval(self._buffer.steps) / self._unpadded_share)

    def compile(self) -> None:
        """Trace and compile, by taking no steps on a stack of the right shape."""
        starts = np.zeros(self._capacity * self._sequences, np.intp)
        sample = self._buffer.read(starts, self._length + self._lookahead)
        self._step(sample, 0, 0.0, np.random.default_rng(0))

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Add the trajectories to the replay buffer, and learn from samples of it."""
        sac, buffer, signals = self._sac, self._buffer, self._signals
        batch, before = RolloutBatch(trajectories, self._length), buffer.steps
        self._unpadded_share = float(batch.loss_mask.mean())
        for trajectory in trajectories:
            buffer.add(trajectory)
        rewards = signals.rewards(batch.transitions())
        self._observe(batch, rewards, step)
        lost = step - buffer.steps
        learning_starts = self._ratio.learning_starts(lost)
        if lost > 0 and before == 0 and buffer.steps < learning_starts:
            logger.info(
                "%s: the replay buffer is empty, so it plays %s steps before it learns again.",
                self._context.behavior,
                f"{learning_starts:,}",
            )
        span = before - learning_starts, buffer.steps - learning_starts
        rate = self._learning_rate(first_step(trajectories, step))
        metrics = self._minimize(steps_due(*span, sac.steps_per_update), rate)
        scalars = {**metrics.scalars, "Policy/Learning Rate": rate}
        if signals.models:
            scalars |= signals.episode_rewards(batch, rewards)
            scalars |= self._train_reward_models(
                steps_due(*span, sac.reward_signal_steps_per_update)
            )
        metrics = metrics._replace(scalars=scalars)
        return report_update(self._context, self.network, batch, step, metrics)

    def _observe(self, batch: RolloutBatch, rewards: Array, step: int) -> None:  # noqa: B027
        """Take note of new steps and their rewards [N, signals], before learning from them."""

    @abstractmethod
    def _step(
        self, sample: ReplaySample, count: int, learning_rate: float, rng: np.random.Generator
    ) -> LoopResult:
        """Split a sample into a stack, and take a step on each of its first `count` minibatches."""

    @abstractmethod
    def _scalars(self, means: Array) -> dict[str, float]:
        """Label the means of the metrics that `_step` returns."""

    def _learning_rate(self, step: int) -> float:
        sac, ends = self._sac, (self._sac.learning_rate, FLOORS.learning_rate)
        if sac.learning_rate_schedule == "linear":
            return float(np.interp(self._context.schedule(step), (0, 1), ends))
        anneals = sac.auto and "learning_rate_schedule" not in sac.given()
        return sac.learning_rate * (self._context.position().remaining if anneals else 1)

    def _stack_sizes(self, steps: int) -> Iterator[int]:
        """Divide gradient steps into stacks, until the run is asked to stop."""
        for taken in range(0, steps, self._capacity):
            if self._context.stopping():
                return
            yield min(steps - taken, self._capacity)

    def _minimize(self, steps: int, learning_rate: float) -> UpdateMetrics:
        rng, size, results = self._context.rng, self._capacity * self._sequences, []
        for count in self._stack_sizes(steps):
            sample = self._buffer.sample(size, self._length, rng, self._lookahead)
            result = self._step(sample, count, learning_rate, rng)
            results.append((result.sums.numpy(), count))
        if not results:
            return UpdateMetrics({})
        sums, counts = zip(*results, strict=True)
        gradients, *arrays = tf.nest.map_structure(np.asarray, result.extras)
        used = self._by_step(sample.loss_mask)[counts[-1] - 1] > 0
        scalars = self._scalars(np.sum(sums, 0) / sum(counts))
        return UpdateMetrics(scalars, gradients, *(each[used] for each in arrays))

    def _rewards(self, sample: ReplaySample, count: int) -> tuple[Array, Array]:
        """Return rewards and discounts [B, T, signals]. Only `count` minibatches get rewards."""
        signals, used = self._signals, sample.loss_mask.copy()
        used[count * self._sequences :] = False
        rewards = np.zeros((*used.shape, len(signals.names)), np.float32)
        if count:
            rewards[used] = signals.rewards(sample.transitions(used))
        return rewards, signals.gammas * (signals.ignore_done | ~sample.ended[..., None])

    def _by_sequence(self, array: Array) -> Array:
        """Split [K * B, ...] into a stack [K, B, ...]."""
        return array.reshape(self._capacity, self._sequences, *array.shape[1:])

    def _by_step(self, array: Array, kind: type[np.generic] = np.float32) -> Array:
        """Split [K * B, T or more, ...] into a stack [K, B * T, ...]."""
        shape = (self._capacity, self._sequences * self._length, *array.shape[2:])
        return array[:, : self._length].reshape(shape).astype(kind, copy=False)

    def _train_reward_models(self, steps: int) -> dict[str, float]:
        """Train the reward models on single steps from the buffer. Return mean metrics."""
        size, totals, taken = self._sac.batch_size, dict[str, float](), 0
        for count in self._stack_sizes(steps):
            sample = self._buffer.sample(count * size, 1, self._context.rng)
            batches = np.arange(count * size).reshape(count, size)
            for tag, mean in self._signals.learn(
                sample.transitions(sample.loss_mask), batches
            ).items():
                totals[tag] = totals.get(tag, 0) + mean * count
            taken += count
        return {tag: total / taken for tag, total in totals.items()}
