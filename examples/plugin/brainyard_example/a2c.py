"""Advantage actor-critic (Mnih et al., 2016), with GAE."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import tensorflow as tf

from brainyard_example import A2CHyperparameters
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.evaluator import RolloutEvaluator
from trainers.algorithms.optimize import Adam
from trainers.algorithms.returns import generalized_advantages
from trainers.algorithms.rewards.providers import RewardProviders
from trainers.networks.actor_critic import ActorCritic, Sequences
from trainers.networks.layers import Tensor
from trainers.rollout.trajectory import Trajectory

TAGS = ("Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy")


class A2CTrainer:
    """Makes one pass of policy-gradient steps over each buffer."""

    def __init__(self, context: TrainerContext) -> None:
        settings, self._rng = context.settings, context.rng
        self._own = cast(A2CHyperparameters, settings.hyperparameters)
        shape, signals = settings.network_settings, list(settings.signals)
        self.network = ActorCritic(context.spec, shape, False, context.rng, signals)
        self._signals = RewardProviders(context, self.network)
        self._evaluator = RolloutEvaluator(self.network, 1)
        self._adam = Adam(self.network.trainable)
        self._step = tf.function(self._gradient_step, reduce_retracing=True, autograph=False)
        self.parts = [self._adam, *self._signals.models.values()]  # saved in checkpoints
        self.update_interval = self._own.buffer_size

    def update(self, trajectories: Sequence[Trajectory], step: int) -> dict[str, float]:
        """Learn from a buffer, and return scalars by TensorBoard tag."""
        batch, signals = RolloutBatch(trajectories, 1), self._signals
        transitions = batch.transitions()
        rewards = signals.rewards(transitions)  # [N steps, S signals]
        critic = self._evaluator.evaluate_rollout(batch, signals.ignore_done)
        values = critic.estimates[:, 0]
        columns = zip(rewards.T, values.T, critic.next_values.T, signals.gammas, strict=True)
        gae = [
            generalized_advantages(reward, value, next_value, batch.last, gamma, self._own.lambd)
            for reward, value, next_value, gamma in columns
        ]
        advantages = np.stack(gae, 1).astype(np.float32)
        targets = batch.continuous, batch.discrete, advantages.sum(1), values + advantages
        order, losses = self._rng.permutation(len(rewards)), []
        for steps in np.array_split(order, max(len(order) // self._own.batch_size, 1)):
            memory = batch.memory[steps]
            inputs = Sequences(batch.observed(steps), batch.masks[steps], memory, memory)
            losses.append(self._step(inputs, [array[steps] for array in targets]))
        scalars = dict(zip(TAGS, np.mean(losses, 0), strict=True))
        scalars |= signals.learn(transitions, np.resize(order, (len(losses), self._own.batch_size)))
        return scalars | signals.episode_rewards(batch, rewards)

    def _gradient_step(self, inputs: Sequences, targets: Sequence[Tensor]) -> Tensor:
        continuous, discrete, advantages, returns = targets
        advantages -= tf.reduce_mean(advantages)
        advantages /= tf.math.reduce_std(advantages) + 1e-8
        with tf.GradientTape() as tape:
            distribution, estimates = self.network(inputs, 1)
            log_probs = tf.reduce_sum(distribution.log_probs(continuous, discrete), 1)
            policy_loss = -tf.reduce_mean(log_probs * advantages)
            value_loss = tf.reduce_mean(tf.square(estimates[:, 0] - returns))
            entropy = tf.reduce_mean(distribution.entropy())
            loss = policy_loss + 0.5 * value_loss - self._own.beta * entropy
        gradients = tape.gradient(loss, list(self.network.trainable.values()))
        self._adam.apply(gradients, tf.constant(self._own.learning_rate))
        return tf.stack([policy_loss, value_loss, entropy])
