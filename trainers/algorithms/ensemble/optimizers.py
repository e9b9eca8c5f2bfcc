"""The ways to improve the policy in the models, with `buffer_size` steps for each update."""

from typing import Protocol

import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ensemble.gradients import GradientAscent, ImaginedLBFGS, PolicyUpdate
from trainers.algorithms.ensemble.simulator import ImaginedSteps, ModelSimulator
from trainers.algorithms.ensemble.trust_region import mean_kl, trust_region_step
from trainers.algorithms.optimize import Adam, variables_in
from trainers.algorithms.ppo.losses import PPOLosses, PPOTargets
from trainers.algorithms.ppo.optimizer import PPOMinibatch, PPOOptimizer, ScheduledValues
from trainers.networks.layers import Tensor
from trainers.specs import Array

KL_BOUND = 0.01  # TRPO's, without `target_kl`
FISHER_SHARE = 8  # one state in this many gives TRPO its curvature


class PolicyOptimizer(Protocol):
    """Changes the policy and the critic."""

    adam: Adam

    def compile(self, states: Array) -> None:
        """Trace and compile, changing nothing."""

    def update(self, states: Array, rates: ScheduledValues) -> PolicyUpdate:
        """Learn from new rollouts, which start from some of these states [N, S]."""


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` shuffled indices in proportion to their weights (systematic resampling)."""
    totals = weights.cumsum(dtype=np.float64)
    marks = (np.arange(count) + rng.random()) * totals[-1] / count
    return rng.permutation(np.searchsorted(totals[:-1], marks, side="right"))


class ImaginedPPO:
    """PPO's epochs of clipped minibatch steps."""

    def __init__(self, context: TrainerContext, simulator: ModelSimulator) -> None:
        self._settings, self._rng = context.settings.ensemble, context.rng
        self._simulator = simulator
        self._optimizer = PPOOptimizer(simulator.network, self._settings, 1, use_xla=True)
        self.adam = self._optimizer.adam
        self._imagine = tf.function(simulator.imagine, jit_compile=True, autograph=False)

    def compile(self, states: Array) -> None:
        """Trace and compile, changing nothing."""
        self._collect(states)
        self._optimizer.compile()

    def update(self, states: Array, rates: ScheduledValues) -> PolicyUpdate:
        """Learn from new rollouts."""
        steps, batch, advantages = self._collect(states)
        losses = self._minimize(batch, advantages, rates)
        return PolicyUpdate(steps, losses.value, losses.entropy)

    def _collect(self, states: Array) -> tuple[int, ImaginedSteps, Array]:
        """Imagine steps, and keep each as often as it would be reached."""
        size = self._settings.buffer_size
        imagined = [
            each.numpy() for each in self._imagine(self._simulator.sample_noise(states, size))
        ]
        reached = ImaginedSteps(*imagined).reached
        chosen = resample(reached, size, self._rng)
        batch = ImaginedSteps(*(field[chosen] for field in imagined))
        advantages = batch.returns - batch.values
        return len(reached), batch, (advantages - advantages.mean()) / (advantages.std() + 1e-10)

    def _minimize(
        self, batch: ImaginedSteps, advantages: Array, rates: ScheduledValues
    ) -> PPOLosses:
        settings, log_probs = self._settings, batch.log_probs
        if settings.joint_ratio:
            log_probs = log_probs.sum(1, keepdims=True)
        advantages = np.broadcast_to(advantages[:, None], log_probs.shape)
        targets = PPOTargets(
            log_probs, advantages, batch.returns[:, None], np.ones_like(batch.returns)
        )
        inputs = tf.nest.map_structure(np.asarray, self._simulator.inputs(batch.states))
        whole = PPOMinibatch(inputs, batch.continuous, batch.discrete, targets)

        def stack(rows: Array) -> PPOMinibatch:
            gathered: PPOMinibatch = tf.nest.map_structure(lambda field: field.take(rows, 0), whole)
            return gathered

        used = settings.buffer_size - settings.buffer_size % settings.batch_size
        epochs = [self._rng.permutation(settings.buffer_size) for _ in range(settings.num_epoch)]
        order = np.array(epochs)[:, :used].reshape(-1, settings.batch_size)
        return self._optimizer.run_epochs(order, stack, rates)


class ImaginedTRPO(ImaginedPPO):
    """TRPO's one step for the policy. PPO's epochs, given no advantages, train the critic alone."""

    def __init__(self, context: TrainerContext, simulator: ModelSimulator) -> None:
        super().__init__(context, simulator)
        self._step = tf.function(self._natural_step, jit_compile=True, autograph=False)

    def compile(self, states: Array) -> None:
        """Trace and compile. With no advantages and no bonus, the line search finds no step."""
        _, batch, advantages = self._collect(states)
        self._step(batch, np.zeros_like(advantages), np.array(0, np.float32))
        self._optimizer.compile()

    def update(self, states: Array, rates: ScheduledValues) -> PolicyUpdate:
        """Learn from new rollouts."""
        steps, batch, advantages = self._collect(states)
        losses = self._minimize(batch, np.zeros_like(advantages), rates._replace(beta=0))
        self._step(batch, advantages, np.array(rates.beta, np.float32))
        return PolicyUpdate(steps, losses.value, losses.entropy)

    def _natural_step(self, batch: ImaginedSteps, advantages: Tensor, beta: Tensor) -> None:
        policy, sample = self._simulator.policy, batch.states[::FISHER_SHARE]
        old, old_sample = policy(batch.states), policy(sample)

        def objective() -> Tensor:
            new = policy(batch.states)
            log_probs = new.log_probs(batch.continuous, batch.discrete)
            ratio = tf.exp(tf.reduce_sum(log_probs - batch.log_probs, 1))
            return tf.reduce_mean(ratio * advantages + beta * new.entropy())

        trust_region_step(
            objective,
            lambda: mean_kl(old, policy(batch.states)),
            lambda: mean_kl(old_sample, policy(sample)),
            list(variables_in(self._simulator.network, "actor").values()),
            self._settings.target_kl or KL_BOUND,
        )


OPTIMIZERS: dict[str, type[ImaginedPPO | GradientAscent]] = {
    "ppo": ImaginedPPO,
    "trpo": ImaginedTRPO,
    "vpg": GradientAscent,
    "bptt": GradientAscent,
    "deterministic_bptt": GradientAscent,
    "svg": GradientAscent,
    "lbfgs": ImaginedLBFGS,
}
