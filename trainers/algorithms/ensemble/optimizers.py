"""The four ways to improve a policy. An update of each imagines `buffer_size` steps."""

from typing import NamedTuple, Protocol

import keras
import numpy as np
import tensorflow as tf

from trainers.algorithms.base import TrainerContext
from trainers.algorithms.ensemble.simulator import ImaginedSteps, ModelSimulator, RolloutNoise
from trainers.algorithms.ensemble.trust_region import mean_kl, trust_region_step
from trainers.algorithms.optimize import Adam
from trainers.algorithms.ppo.losses import VALUE_WEIGHT, PPOLosses, PPOTargets
from trainers.algorithms.ppo.optimizer import PPOMinibatch, PPOOptimizer, ScheduledValues
from trainers.networks.layers import Tensor
from trainers.networks.policy_network import PolicyNetwork
from trainers.specs import Array

KL_BOUND = 0.01  # TRPO's, without `target_kl`
FISHER_SHARE = 8  # one state in this many gives TRPO its curvature
BPTT_NORM = 1.0  # without `max_grad_norm`


class Progress(NamedTuple):
    """What one update did."""

    steps: int  # imagined
    value_loss: float
    entropy: float


class PolicyOptimizer(Protocol):
    """Changes the policy and the critic."""

    adam: Adam

    def compile(self, states: Array) -> None:
        """Trace and compile, changing nothing."""

    def update(self, states: Array, rates: ScheduledValues) -> Progress:
        """Learn from new rollouts, which start from some of these states [N, S]."""


def actor_variables(network: PolicyNetwork) -> list[keras.Variable]:
    """List the policy's weights, without the critic's."""
    return [variable for name, variable in network.trainable.items() if name.startswith("actor/")]


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Choose `count` indices in random order, each as often as its weight asks to within one."""
    totals = weights.cumsum(dtype=np.float64)
    marks = (np.arange(count) + rng.random()) * totals[-1] / count
    return rng.permutation(np.searchsorted(totals[:-1], marks, side="right"))


class ImaginedPPO:
    """PPO's epochs of clipped minibatch steps."""

    def __init__(self, context: TrainerContext, imagination: ModelSimulator) -> None:
        self._settings, self._rng = context.settings.ensemble, context.rng
        self._imagination = imagination
        self._optimizer = PPOOptimizer(imagination.network, self._settings, 1, use_xla=True)
        self.adam = self._optimizer.optimizer
        self._imagine = tf.function(imagination.imagine, jit_compile=True, autograph=False)

    def compile(self, states: Array) -> None:
        """Trace and compile, changing nothing."""
        self._collect(states)
        self._optimizer.compile()

    def update(self, states: Array, rates: ScheduledValues) -> Progress:
        """Learn from new rollouts."""
        steps, batch, advantages = self._collect(states)
        losses = self._minimize(batch, advantages, rates)
        return Progress(steps, losses.value, losses.entropy)

    def _collect(self, states: Array) -> tuple[int, ImaginedSteps, Array]:
        """Imagine steps, and keep each as often as it would be reached."""
        size = self._settings.buffer_size
        imagined = [each.numpy() for each in self._imagine(self._imagination.draw(states, size))]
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
        inputs = tf.nest.map_structure(np.asarray, self._imagination.inputs(batch.states))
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

    def __init__(self, context: TrainerContext, imagination: ModelSimulator) -> None:
        super().__init__(context, imagination)
        self._step = tf.function(self._natural_step, jit_compile=True, autograph=False)

    def compile(self, states: Array) -> None:
        """Trace and compile. With no advantages and no bonus, the line search finds no step."""
        _, batch, advantages = self._collect(states)
        self._step(batch, np.zeros_like(advantages), np.array(0, np.float32))
        self._optimizer.compile()

    def update(self, states: Array, rates: ScheduledValues) -> Progress:
        """Learn from new rollouts."""
        steps, batch, advantages = self._collect(states)
        losses = self._minimize(batch, np.zeros_like(advantages), rates._replace(beta=0))
        self._step(batch, advantages, np.array(rates.beta, np.float32))
        return Progress(steps, losses.value, losses.entropy)

    def _natural_step(self, batch: ImaginedSteps, advantages: Tensor, beta: Tensor) -> None:
        policy, sample = self._imagination.policy, batch.states[::FISHER_SHARE]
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
            actor_variables(self._imagination.network),
            self._settings.target_kl or KL_BOUND,
        )


class GradientAscent:
    """One Adam step on each `batch_size` of new steps, along a gradient of the return.

    `vpg` estimates that from log-probabilities, and `bptt` takes it through the models.
    """

    def __init__(self, context: TrainerContext, imagination: ModelSimulator) -> None:
        self._settings, self._imagination = context.settings.ensemble, imagination
        self._through_models = self._settings.policy_optimizer == "bptt"
        self.adam = Adam(imagination.network.trainable)
        self._step = tf.function(self._ascend, jit_compile=True, autograph=False)

    def compile(self, states: Array) -> None:
        """Trace and compile, by finding a step and not taking it."""
        self._step(
            self._draw(states), np.zeros(len(ScheduledValues._fields), np.float32), np.array(False)
        )

    def update(self, states: Array, rates: ScheduledValues) -> Progress:
        """Learn from new rollouts."""
        steps, figures = 0, []
        while steps < self._settings.buffer_size:
            draw = self._draw(states)
            figures.append(self._step(draw, np.array(rates, np.float32), np.array(True)).numpy())
            steps += draw.seats.size
        return Progress(steps, *np.mean(figures, 0).tolist())

    def policy_gradient(
        self, draw: RolloutNoise, beta: Tensor
    ) -> tuple[list[Tensor], ImaginedSteps, Tensor]:
        """Give the gradient that the policy descends, with the steps and their mean entropy."""
        imagination = self._imagination
        with tf.GradientTape() as tape:
            imagined = imagination.imagine(draw)
            fixed = ImaginedSteps(*map(tf.stop_gradient, imagined))
            policy = imagination.policy(fixed.states)
            if self._through_models:
                gain = tf.reduce_mean(imagined.returns[: draw.starts.shape[0]])
            else:
                advantages = fixed.returns - fixed.values
                advantages -= _mean(advantages, fixed)
                advantages /= tf.sqrt(_mean(tf.square(advantages), fixed)) + 1e-10
                log_probs = tf.reduce_sum(policy.log_probs(fixed.continuous, fixed.discrete), 1)
                gain = _mean(log_probs * advantages, fixed)
            entropy = _mean(policy.entropy(), fixed)
            loss = -gain - beta * entropy
        return tape.gradient(loss, actor_variables(imagination.network)), fixed, entropy

    def _draw(self, states: Array) -> RolloutNoise:
        return self._imagination.draw(states, self._settings.batch_size)

    def _ascend(self, draw: RolloutNoise, rates: Tensor, taken: Tensor) -> Tensor:
        learning_rate, beta, _ = tf.unstack(rates)
        of_actor, imagined, entropy = self.policy_gradient(draw, beta)
        if limit := self._settings.max_grad_norm or (self._through_models and BPTT_NORM):
            of_actor, _ = tf.clip_by_global_norm(of_actor, limit)
        with tf.GradientTape() as tape:
            errors = self._imagination.values(imagined.states) - imagined.returns
            value_loss = _mean(tf.square(errors), imagined)
            weighted = VALUE_WEIGHT * value_loss
        critic = list(self._imagination.network.trainable.values())[len(of_actor) :]
        gradients = [*of_actor, *tape.gradient(weighted, critic)]
        tf.cond(taken, lambda: self.adam.apply(gradients, learning_rate), lambda: None)
        return tf.stack([value_loss, entropy])


def _mean(values: Tensor, steps: ImaginedSteps) -> Tensor:
    """Average values [N], each as far as its step is reached."""
    return tf.reduce_sum(values * steps.reached) / tf.reduce_sum(steps.reached)


OPTIMIZERS: dict[str, type[ImaginedPPO | GradientAscent]] = {
    "ppo": ImaginedPPO,
    "trpo": ImaginedTRPO,
    "vpg": GradientAscent,
    "bptt": GradientAscent,
}
