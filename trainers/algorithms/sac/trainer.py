"""Soft actor-critic for one brain, with the meanings that ML-Agents gives its settings."""

import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import Stateful, TrainerContext, first_step
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.metrics import UpdateMetrics, report_update
from trainers.algorithms.ppo.trainer import FLOORS
from trainers.algorithms.rewards.providers import RewardProviders
from trainers.algorithms.sac.critics import SoftActorCritic
from trainers.algorithms.sac.losses import SACLosses
from trainers.algorithms.sac.optimizer import SACMetrics, SACMinibatch, SACOptimizer
from trainers.algorithms.sac.replay_buffer import ReplayBuffer, ReplaySample
from trainers.algorithms.sac.update_ratio import UpdateRatio, steps_due
from trainers.events import Updated
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import SACHyperparameters
from trainers.specs import Array

logger = logging.getLogger(__name__)


class SACTrainer:
    """Stores new trajectories, then takes the gradient steps that they have earned."""

    normalizes_first = True

    def __init__(self, context: TrainerContext) -> None:
        settings, sac = context.settings, context.settings.hyperparameters
        assert isinstance(sac, SACHyperparameters)
        if sac.buffer_init_steps >= settings.max_steps:
            logger.warning(
                "%s: buffer_init_steps is not below max_steps, so it won't learn.", context.behavior
            )
        self._context, self._sac = context, sac
        self._length = settings.network_settings.sequence_length
        self.network = network = SoftActorCritic(
            context.spec, settings.network_settings, context.rng, list(settings.signals)
        )
        self._store = ReplayBuffer(
            context.behavior, context.spec, network.memory_size, sac.buffer_size
        )
        self._signals = RewardProviders(context, network)
        self._optimizer = SACOptimizer(network, sac, context.use_xla)
        self._pace = UpdateRatio(sac, sum(math.prod(v.shape) for v in network.trainable.values()))
        self._real_share = 1.0  # of the latest sequences, the rest being padding
        self.parts: Sequence[Stateful] = [
            self._optimizer.optimizer,
            self._optimizer.coefficients,
            *self._signals.models.values(),
        ]
        self.stores: Sequence[Stateful] = [self._store] if sac.save_replay_buffer else []

    @property
    def update_interval(self) -> int:
        """Return the number of steps, padding included, at which the next update starts."""
        return round(self._pace.update_interval(self._store.steps) / self._real_share)

    def compile(self) -> None:
        """Trace and compile, by taking no steps on a stack of the right shape."""
        starts = np.zeros(self._optimizer.capacity * self._optimizer.sequences, np.intp)
        sample = self._store.read(starts, self._length)
        self._optimizer(self._stack(sample, 0, np.random.default_rng(0)), 0, 0.0)

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Learn from the store, with these trajectories in it."""
        sac, store, signals = self._sac, self._store, self._signals
        experience, before = RolloutBatch(trajectories, self._length), store.steps
        self._real_share = float(experience.real.mean())
        for trajectory in trajectories:
            store.add(trajectory)
        lost = step - store.steps
        wait = self._pace.wait(lost)
        if lost > 0 and before == 0 and store.steps < wait:
            logger.info(
                "%s: its replay buffer is empty, so it plays %s steps before it learns again.",
                self._context.behavior,
                f"{wait:,}",
            )
        span = before - wait, store.steps - wait
        rate = self._learning_rate(first_step(trajectories, step))
        findings = self._minimize(steps_due(*span, sac.steps_per_update), rate)
        scalars = {**findings.scalars, "Policy/Learning Rate": rate}
        if signals.models:
            rewards = signals.rewards(experience.transitions())
            scalars |= signals.episode_rewards(experience, rewards)
            scalars |= self._teach_signals(steps_due(*span, sac.reward_signal_steps_per_update))
        findings = findings._replace(scalars=scalars)
        return report_update(self._context, self.network, experience, step, findings)

    def _learning_rate(self, step: int) -> float:
        if self._sac.learning_rate_schedule == "constant":
            return self._sac.learning_rate
        ends = self._sac.learning_rate, FLOORS.learning_rate
        return float(np.interp(step, (0, self._context.settings.max_steps), ends))

    def _stack_sizes(self, steps: int) -> Iterator[int]:
        """Divide gradient steps into stacks, until the run is asked to stop."""
        for taken in range(0, steps, self._optimizer.capacity):
            if self._context.stopping():
                return
            yield min(steps - taken, self._optimizer.capacity)

    def _minimize(self, steps: int, learning_rate: float) -> UpdateMetrics:
        descent, rng, counts, sums = self._optimizer, self._context.rng, [], []
        for count in self._stack_sizes(steps):
            sample = self._store.sample(descent.capacity * descent.sequences, self._length, rng)
            stack = self._stack(sample, count, rng)
            summed, details = descent(stack, count, learning_rate)
            counts.append(count)
            sums.append(summed)
        if not counts:
            return UpdateMetrics({})
        means = SACMetrics(*(np.sum(each, 0) / sum(counts) for each in zip(*sums, strict=True)))
        details = tf.nest.map_structure(np.asarray, details)
        real = stack.real[counts[-1] - 1] > 0
        arrays = (details.advantages, details.q_values, details.backups)
        return UpdateMetrics(
            self._scalars(means), details.gradients, *(each[real] for each in arrays)
        )

    def _stack(self, sample: ReplaySample, count: int, rng: np.random.Generator) -> SACMinibatch:
        """Deal sequences into minibatches. Only the first `count` are given their rewards."""
        signals, shape = self._signals, (self._optimizer.capacity, self._optimizer.sequences)
        used = sample.real.copy()
        used[count * self._optimizer.sequences :] = False
        rewards = np.zeros((*used.shape, len(signals.names)), np.float32)
        if count:
            rewards[used] = signals.rewards(sample.transitions(used))
        discounts = signals.gammas * (signals.ignore_done | ~sample.ended[..., None])

        def by_step(array: Array, kind: type[np.generic] = np.float32) -> Array:
            steps = (shape[0], shape[1] * self._length, *array.shape[2:])
            return array.reshape(steps).astype(kind, copy=False)

        continuous = by_step(sample.continuous)
        return SACMinibatch(
            observations=[each.reshape(*shape, *each.shape[1:]) for each in sample.observations],
            memory=sample.memory.reshape(*shape, self.network.memory_size),
            masks=by_step(sample.masks),
            continuous=continuous,
            discrete=by_step(sample.discrete, np.int32),
            rewards=by_step(rewards),
            discounts=by_step(discounts),
            real=by_step(sample.real),
            noise=rng.standard_normal(continuous.shape, np.float32),
        )

    def _teach_signals(self, steps: int) -> dict[str, float]:
        """Train the reward models on single steps from the store, and return their means."""
        size, totals, taken = self._sac.batch_size, dict[str, float](), 0
        for count in self._stack_sizes(steps):
            sample = self._store.sample(count * size, 1, self._context.rng)
            batches = np.arange(count * size).reshape(count, size)
            for tag, mean in self._signals.learn(sample.transitions(sample.real), batches).items():
                totals[tag] = totals.get(tag, 0) + mean * count
            taken += count
        return {tag: total / taken for tag, total in totals.items()}

    def _scalars(self, means: SACMetrics) -> dict[str, float]:
        losses, actions = SACLosses(*means.losses.tolist()), self._context.spec.actions
        scalars = self._signals.by_tag("Policy/{} Value", means.values) | {
            "Losses/Policy Loss": losses.policy,
            "Losses/Value Loss": losses.value,
            "Losses/Q1 Loss": losses.q1,
            "Losses/Q2 Loss": losses.q2,
            "Policy/Entropy": means.entropy.item(),
        }
        coefficients = np.exp(self._optimizer.coefficients.logs.numpy())
        if actions.branches:
            discrete = coefficients[: len(actions.branches)]
            scalars["Policy/Discrete Entropy Coeff"] = float(discrete.mean())
        if actions.continuous:
            scalars["Policy/Continuous Entropy Coeff"] = float(coefficients[-1])
        return scalars
