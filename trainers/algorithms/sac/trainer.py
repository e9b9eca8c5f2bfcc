"""Soft actor-critic for one brain, with the meanings that ML-Agents gives its settings."""

import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from trainers.algorithms.experience import Experience
from trainers.algorithms.ppo import FLOORS
from trainers.algorithms.report import Findings, report_update
from trainers.algorithms.rewards.signals import Signals
from trainers.algorithms.sac.critics import SoftActorCritic
from trainers.algorithms.sac.descent import Means, Minibatch, SoftDescent
from trainers.algorithms.sac.losses import Losses
from trainers.algorithms.sac.pace import Pace, steps_due
from trainers.algorithms.sac.store import ReplayStore, Sample
from trainers.algorithms.trainer import Brief, Part, first_step
from trainers.arrays import Array
from trainers.events import Updated
from trainers.rollout.trajectory import Trajectory
from trainers.settings.behavior import SACHyperparameters

logger = logging.getLogger(__name__)


class SACTrainer:
    """Stores new trajectories, then takes the gradient steps that they have earned."""

    normalizes_first = True

    def __init__(self, brief: Brief) -> None:
        settings, sac = brief.settings, brief.settings.hyperparameters
        assert isinstance(sac, SACHyperparameters)
        if sac.buffer_init_steps >= settings.max_steps:
            logger.warning(
                "%s: buffer_init_steps is not below max_steps, so it won't learn.", brief.behavior
            )
        self._brief, self._sac = brief, sac
        self._length = settings.network_settings.sequence_length
        self.network = network = SoftActorCritic(
            brief.spec, settings.network_settings, brief.rng, list(settings.signals)
        )
        self._store = ReplayStore(brief.behavior, brief.spec, network.memory_size, sac.buffer_size)
        self._signals = Signals(brief, network)
        self._descent = SoftDescent(network, sac, brief.use_xla)
        self._pace = Pace(sac, sum(math.prod(v.shape) for v in network.trainable.values()))
        self._real_share = 1.0  # of the latest sequences, the rest being padding
        self.parts: Sequence[Part] = [
            self._descent.optimizer,
            self._descent.coefficients,
            *self._signals.models.values(),
        ]
        self.stores: Sequence[Part] = [self._store] if sac.save_replay_buffer else []

    @property
    def quota(self) -> int:
        """Return the number of steps, padding included, at which the next update starts."""
        return round(self._pace.quota(self._store.steps) / self._real_share)

    def compile(self) -> None:
        """Trace and compile, by taking no steps on a stack of the right shape."""
        starts = np.zeros(self._descent.capacity * self._descent.sequences, np.intp)
        sample = self._store.read(starts, self._length)
        self._descent(self._stack(sample, 0, np.random.default_rng(0)), 0, 0.0)

    def update(self, trajectories: Sequence[Trajectory], step: int) -> Updated:
        """Learn from the store, with these trajectories in it."""
        sac, store, signals = self._sac, self._store, self._signals
        experience, before = Experience(trajectories, self._length), store.steps
        self._real_share = float(experience.real.mean())
        for trajectory in trajectories:
            store.add(trajectory)
        lost = step - store.steps
        wait = self._pace.wait(lost)
        if lost > 0 and before == 0 and store.steps < wait:
            logger.info(
                "%s: its replay buffer is empty, so it plays %s steps before it learns again.",
                self._brief.behavior,
                f"{wait:,}",
            )
        span = before - wait, store.steps - wait
        rate = self._learning_rate(first_step(trajectories, step))
        findings = self._descend(steps_due(*span, sac.steps_per_update), rate)
        scalars = {**findings.scalars, "Policy/Learning Rate": rate}
        if signals.models:
            rewards = signals.rewards(experience.transitions())
            scalars |= signals.episode_rewards(experience, rewards)
            scalars |= self._teach_signals(steps_due(*span, sac.reward_signal_steps_per_update))
        findings = findings._replace(scalars=scalars)
        return report_update(self._brief, self.network, experience, step, findings)

    def _learning_rate(self, step: int) -> float:
        if self._sac.learning_rate_schedule == "constant":
            return self._sac.learning_rate
        ends = self._sac.learning_rate, FLOORS.learning_rate
        return float(np.interp(step, (0, self._brief.settings.max_steps), ends))

    def _stack_sizes(self, steps: int) -> Iterator[int]:
        """Divide gradient steps into stacks, until the run is asked to stop."""
        for taken in range(0, steps, self._descent.capacity):
            if self._brief.stopping():
                return
            yield min(steps - taken, self._descent.capacity)

    def _descend(self, steps: int, learning_rate: float) -> Findings:
        descent, rng, counts, sums = self._descent, self._brief.rng, [], []
        for count in self._stack_sizes(steps):
            sample = self._store.sample(descent.capacity * descent.sequences, self._length, rng)
            stack = self._stack(sample, count, rng)
            summed, details = descent(stack, count, learning_rate)
            counts.append(count)
            sums.append(summed)
        if not counts:
            return Findings({})
        means = Means(*(np.sum(each, 0) / sum(counts) for each in zip(*sums, strict=True)))
        details = tf.nest.map_structure(np.asarray, details)
        real = stack.real[counts[-1] - 1] > 0
        arrays = (details.advantages, details.q_values, details.backups)
        return Findings(self._scalars(means), details.gradients, *(each[real] for each in arrays))

    def _stack(self, sample: Sample, count: int, rng: np.random.Generator) -> Minibatch:
        """Deal sequences into minibatches. Only the first `count` are given their rewards."""
        signals, shape = self._signals, (self._descent.capacity, self._descent.sequences)
        used = sample.real.copy()
        used[count * self._descent.sequences :] = False
        rewards = np.zeros((*used.shape, len(signals.names)), np.float32)
        if count:
            rewards[used] = signals.rewards(sample.transitions(used))
        discounts = signals.gammas * (signals.endless | ~sample.ended[..., None])

        def by_step(array: Array, kind: type[np.generic] = np.float32) -> Array:
            steps = (shape[0], shape[1] * self._length, *array.shape[2:])
            return array.reshape(steps).astype(kind, copy=False)

        continuous = by_step(sample.continuous)
        return Minibatch(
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
            sample = self._store.sample(count * size, 1, self._brief.rng)
            batches = np.arange(count * size).reshape(count, size)
            for tag, mean in self._signals.learn(sample.transitions(sample.real), batches).items():
                totals[tag] = totals.get(tag, 0) + mean * count
            taken += count
        return {tag: total / taken for tag, total in totals.items()}

    def _scalars(self, means: Means) -> dict[str, float]:
        losses, actions = Losses(*means.losses.tolist()), self._brief.spec.actions
        scalars = self._signals.by_tag("Policy/{} Value", means.values) | {
            "Losses/Policy Loss": losses.policy,
            "Losses/Value Loss": losses.value,
            "Losses/Q1 Loss": losses.q1,
            "Losses/Q2 Loss": losses.q2,
            "Policy/Entropy": means.entropy.item(),
        }
        coefficients = np.exp(self._descent.coefficients.logs.numpy())
        if actions.branches:
            discrete = coefficients[: len(actions.branches)]
            scalars["Policy/Discrete Entropy Coeff"] = float(discrete.mean())
        if actions.continuous:
            scalars["Policy/Continuous Entropy Coeff"] = float(coefficients[-1])
        return scalars
